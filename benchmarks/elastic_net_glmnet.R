# Times glmnet's default path on the problem that elastic_net.py wrote to a folder.
suppressMessages({library(glmnet); library(Matrix)})
setwd(commandArgs(TRUE)[1])
load_doubles <- function(name) readBin(name, "double", file.size(name) / 8)
y <- load_doubles("y"); offset <- load_doubles("offset"); settings <- load_doubles("settings")
X <- if (file.exists("indptr")) {
  sparseMatrix(i = load_doubles("indices"), p = load_doubles("indptr"), x = load_doubles("X"),
               dims = c(length(y), settings[1]), index1 = FALSE)
} else matrix(load_doubles("X"), length(y))
seconds <- c()
while (length(seconds) < 3 || (sum(seconds) < 1 && length(seconds) < 50)) {
  start <- Sys.time()
  fit <- if (file.exists("folds")) {
    cv.glmnet(X, y, family = "poisson", offset = offset, alpha = settings[2],
              foldid = load_doubles("folds") + 1)$glmnet.fit
  } else glmnet(X, y, family = "poisson", offset = offset, alpha = settings[2])
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
writeBin(fit$lambda, "lambdas")
writeBin(as.vector(as.matrix(coef(fit))), "coefs")
cat(median(seconds))
