"""The mathematics, as formulas: special functions, series, tails and variates."""
