data { int N; matrix[N, 5] X; array[N] int y; }
parameters { real a; vector[5] b; real<lower=0> r; }
model {
  a ~ normal(0, 2.5);
  b ~ std_normal();
  r ~ lognormal(0, 1.5);
  y ~ neg_binomial_2_log_glm(X, a, b, r);
}
