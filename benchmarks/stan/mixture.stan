data { int N; array[N] int y; }
parameters { real a; real<lower=0> gap; simplex[2] share; }
model {
  a ~ normal(0, 1);
  gap ~ lognormal(0, 0.5);
  share ~ dirichlet([2, 2]');
  vector[2] log_rate = [a, a + gap]';
  vector[2] level = log(share) - exp(log_rate);
  for (i in 1:N) target += log_sum_exp(level[1] + y[i] * log_rate[1], level[2] + y[i] * log_rate[2]);
}
