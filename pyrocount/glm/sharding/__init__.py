"""A GLM whose rows are spread over the processes of a ``torch.distributed`` group."""
