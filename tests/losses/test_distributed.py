import subprocess
import sys

SCRIPT = """
import copy, os, sys, torch, pyrocount as pc
from torch.distributed import barrier, init_process_group

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(3, 1)
        self.loss = pc.TweedieNLLLoss(learn_p=True, learn_dispersion=True)

    def forward(self, x, y):
        return self.loss(self.net(x), y)

rank = int(sys.argv[1])
init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=2)
torch.manual_seed(0)
whole, x, y = Model(), torch.randn(64, 3), pc.Tweedie(1.0, 1.0, 1.5).sample((64,))
shard = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(whole))
whole(x, y).backward()
shard(x[rank::2], y[rank::2]).backward()
torch.testing.assert_close(*[[p.grad for p in model.parameters()] for model in (whole, shard)])
barrier()
os._exit(0)  # gloo's threads can abort an interpreter that is shutting down
"""


def test_two_processes_give_the_gradient_of_the_whole_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    store = (tmp_path / "store").as_uri()
    ranks = [subprocess.Popen([sys.executable, "-c", SCRIPT, rank, store]) for rank in "01"]
    try:
        assert [process.wait(180) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
