# Arguments: a CSV file, a method, m, and the names of the factors. Replaces the file with m completed tables.
words <- commandArgs(trailingOnly = TRUE)
holes <- read.csv(words[1])
method <- words[2]
m <- as.integer(words[3])
factors <- words[-(1:3)]
holes[factors] <- lapply(holes[factors], factor)
set.seed(1)
if (method == "amelia") {
  tables <- Amelia::amelia(holes, m = m, noms = factors, p2s = 0)$imputations
} else {
  suppressPackageStartupMessages(library(mice))
  by_type <- if (method %in% c("pmm", "norm")) c(method, "logreg", "polyreg", "polr") else rep(method, 4)
  tables <- complete(mice(holes, m = m, defaultMethod = by_type, printFlag = FALSE), "all")
}
write.csv(do.call(rbind, unname(unclass(tables))), words[1], row.names = FALSE)
