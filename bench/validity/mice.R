# Answers requests on standard input, a line each, with tabs between: the incomplete table's path, m, the seed,
# the method, the factors, the columns with random slopes, the cluster column, and the analysis's formula. Each
# answer replaces the file with the long form of its incomplete columns.
suppressPackageStartupMessages(library(mice))

# Each incomplete column gets a random intercept, the random slopes, and the cluster means of the predictors that
# vary within clusters and differ between them. A two-valued column takes 2l.bin, unless the method matches donors.
two_level <- function(table, incomplete, method, slopes, cluster) {
  if (method == "2l.pmm") suppressPackageStartupMessages(library(miceadds))
  methods <- make.method(table)
  predictors <- make.predictorMatrix(table)
  has_means <- vapply(table, function(column) {
    if (!is.numeric(column)) return(FALSE)
    means <- ave(as.double(column), table[[cluster]], FUN = function(x) mean(x, na.rm = TRUE))
    sd(means, na.rm = TRUE) > 1e-8 && sd(column - means, na.rm = TRUE) > 1e-8
  }, TRUE)
  # A product's cluster means can repeat another column, and pan never returns from collinear predictors.
  has_means[startsWith(names(table), "product.")] <- FALSE
  for (name in incomplete) {
    is_binary <- length(unique(na.omit(table[[name]]))) == 2
    methods[name] <- if (is_binary && method != "2l.pmm") "2l.bin" else method
    if (methods[name] %in% c("2l.pan", "2l.pmm")) predictors[name, has_means] <- 3
    predictors[name, slopes] <- 2
    predictors[name, cluster] <- -2
    predictors[name, name] <- 0
  }
  list(method = methods, predictorMatrix = predictors)
}

# An analyst who tells mice of the clusters would also give it the model's products of complete columns.
with_products <- function(table, formula) {
  for (term in grep(":", labels(terms(as.formula(formula))), value = TRUE)) {
    parts <- table[strsplit(term, ":")[[1]]]
    if (!anyNA(parts)) table[[make.names(paste("product", term))]] <- Reduce(`*`, parts)
  }
  table
}

answer <- function(words) {
  names_in <- function(word) strsplit(word, ",")[[1]]
  table <- read.csv(words[1], na.strings = "")
  for (name in names_in(words[5])) table[[name]] <- factor(table[[name]])
  incomplete <- names(table)[colSums(is.na(table)) > 0]
  # A lone column's predictors never change, so more iterations would only repeat the first.
  options <- list(m = as.integer(words[2]), seed = as.integer(words[3]),
                  maxit = if (length(incomplete) > 1) 5 else 1, printFlag = FALSE)
  if (words[4] != "mice") {
    table <- with_products(table, words[8])
    options <- c(options, two_level(table, incomplete, words[4], names_in(words[6]), words[7]))
  }
  capture.output(done <- suppressMessages(suppressWarnings(do.call(mice, c(list(quote(table)), options)))))
  long <- complete(done, "long")[incomplete]
  if (anyNA(long)) stop("gaps were left")
  write.csv(long, words[1], row.names = FALSE)
  "done"
}

requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  writeLines(tryCatch(answer(strsplit(line, "\t")[[1]]), error = function(e) gsub("\n", " ", conditionMessage(e))))
}
