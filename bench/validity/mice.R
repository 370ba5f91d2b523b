# Answers requests on standard input, a line each: the incomplete table's path, m, the seed, and the names of
# the factors. Each answer replaces the file with the long form of its incomplete columns.
suppressPackageStartupMessages(library(mice))
requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  words <- strsplit(line, "\t")[[1]]
  table <- read.csv(words[1], na.strings = "")
  for (name in words[-(1:3)]) table[[name]] <- factor(table[[name]])
  incomplete <- names(table)[colSums(is.na(table)) > 0]
  # A lone column's predictors never change, so more iterations would only repeat the first.
  done <- suppressWarnings(mice(table, m = as.integer(words[2]), seed = as.integer(words[3]),
                                maxit = if (length(incomplete) > 1) 5 else 1, printFlag = FALSE))
  write.csv(complete(done, "long")[incomplete], words[1], row.names = FALSE)
  cat("done\n")
}
