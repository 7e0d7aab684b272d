# Times R expressions on the problem that elastic_net.py wrote to a folder. The first makes `fit`.
suppressMessages({library(glmnet); library(Matrix)})
setwd(commandArgs(TRUE)[1])
load_doubles <- function(name) readBin(name, "double", file.size(name) / 8)
y <- load_doubles("y"); offset <- load_doubles("offset")
X <- if (file.exists("indptr")) {
  starts <- load_doubles("indptr")
  sparseMatrix(i = load_doubles("indices"), p = starts, x = load_doubles("X"),
               dims = c(length(y), length(starts) - 1), index1 = FALSE)
} else matrix(load_doubles("X"), length(y))
if (file.exists("factors")) {
  frame <- data.frame(X); factors <- load_doubles("factors") + 1
  frame[factors] <- lapply(frame[factors], factor)
  rm(X)  # each use of X now expands the frame, as each of our calls must
  makeActiveBinding("X", function() model.matrix(~ ., frame)[, -1], environment())
}
draw <- function(fit) {png("plot.png", 800, 450, res = 100); plot(fit); dev.off()}
for (job in parse(text = commandArgs(TRUE)[-1])) {
  seconds <- c()
  while (sum(seconds) < 0.7 && length(seconds) < 100) {
    start <- Sys.time()
    suppressWarnings(eval(job))
    seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
  }
  cat(if (length(seconds) > 2) median(seconds) else min(seconds), "\n")
}
writeBin(fit$lambda, "lambdas")
writeBin(as.vector(as.matrix(coef(fit))), "coefs")
