data { int N; matrix[N, 3] X; vector[N] t; array[N] int g; array[N] int y; }
transformed data { array[N] int group; for (i in 1:N) group[i] = g[i] + 1; }
parameters { real a; vector[3] b; real<lower=0> r; vector<lower=0>[2] sd; matrix[59, 2] z; }
model {
  a ~ normal(0, 2.5);
  b ~ std_normal();
  r ~ lognormal(0, 1.5);
  sd ~ exponential(1);
  to_vector(z) ~ std_normal();
  y ~ neg_binomial_2_log_glm(X, (a + sd[1] * z[:, 1])[group] + (sd[2] * z[:, 2])[group] .* t, b, r);
}
