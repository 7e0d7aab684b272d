data { int N; vector[N] dose; array[N] int y; }
parameters { real<lower=0> base, top, half, hill, r; }
model {
  base ~ lognormal(0, 1);
  top ~ lognormal(3, 1);
  half ~ lognormal(0, 1);
  hill ~ lognormal(0, 0.5);
  r ~ lognormal(0, 1.5);
  y ~ neg_binomial_2(base + top ./ (1 + (half ./ dose) .^ hill), r);
}
