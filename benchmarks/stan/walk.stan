data { int N; array[N] int y; }
parameters { real a; real<lower=0> sd; real<lower=0, upper=1> gate; vector[N] z; }
model {
  a ~ normal(0, 2.5);
  sd ~ exponential(5);
  gate ~ beta(1, 5);
  z ~ std_normal();
  vector[N] eta = a + sd * cumulative_sum(z);
  real open = log1m(gate);
  for (i in 1:N)
    if (y[i] == 0) target += log_sum_exp(log(gate), open - exp(eta[i]));
    else target += open + poisson_log_lupmf(y[i] | eta[i]);
}
