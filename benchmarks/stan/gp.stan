data { int N; array[N] real t; array[N] int y; }
parameters { real a; real<lower=0> sd, scale; vector[N] z; }
model {
  a ~ normal(0, 2.5);
  sd ~ exponential(2);
  scale ~ lognormal(-1, 0.5);
  z ~ std_normal();
  matrix[N, N] L = cholesky_decompose(add_diag(gp_exp_quad_cov(t, 1, scale), 1e-4));
  y ~ poisson_log(a + sd * (L * z));
}
