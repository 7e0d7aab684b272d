// The series of Dunn and Smyth (2005), cut at 25 terms, which is enough for these data.
data { int N; matrix[N, 3] X; vector[N] y; }
transformed data {
  int P = 0;
  for (i in 1:N) P += y[i] > 0;
  vector[P] log_y;
  int k = 0;
  for (i in 1:N) if (y[i] > 0) { k += 1; log_y[k] = log(y[i]); }
  vector[25] j = linspaced_vector(25, 1, 25);
  vector[25] log_factorial = lgamma(j + 1);
}
parameters { real a; vector[3] b; real<lower=0> phi; real<lower=1.1, upper=1.9> p; }
model {
  a ~ normal(0, 2.5);
  b ~ std_normal();
  phi ~ lognormal(0, 1);
  vector[N] eta = a + X * b;
  real shape = (2 - p) / (p - 1);
  vector[25] level = -log_factorial - lgamma(shape * j);
  vector[P] log_z = shape * log_y - (shape * log(p - 1) + (1 + shape) * log(phi) + log(2 - p));
  for (i in 1:P) target += log_sum_exp(log_z[i] * j + level);
  target += (dot_product(y, exp((1 - p) * eta)) / (1 - p) - sum(exp((2 - p) * eta)) / (2 - p)) / phi;
}
