data { int N; matrix[N, 3] X; array[N] int y; }
parameters { real a; vector[3] b; }
model {
  a ~ normal(0, 2.5);
  b ~ std_normal();
  y ~ poisson_log_glm(X, a, b);
}
