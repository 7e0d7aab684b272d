data { int N; array[N] int y; }
parameters { real a; real<lower=0> gap; array[2] simplex[2] move; }
model {
  a ~ normal(0, 1);
  gap ~ lognormal(0, 0.5);
  for (k in 1:2) move[k] ~ dirichlet([2, 2]');
  vector[2] log_rate = [a, a + gap]';
  matrix[2, 2] transition = [move[1]', move[2]'];
  matrix[2, N] emission = log_rate * to_row_vector(y) - rep_matrix(exp(log_rate), N);
  target += hmm_marginal(emission, transition, ([0.5, 0.5] * transition)');
}
