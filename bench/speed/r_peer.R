# Serves r_peer.py: a line of standard input is a verb and whole numbers, and gets one line in answer.
arguments <- commandArgs(trailingOnly = TRUE)
package <- arguments[1]
maxit <- as.integer(arguments[2])
path <- arguments[3]
method <- arguments[4]
holes <- done <- cluster <- NULL

answer <- function(text) {
  cat("answer:", gsub("\n", " ", text), "\n")
  flush(stdout())
}

impute <- list(
  mice = function(m) {
    predictors <- mice::make.predictorMatrix(holes)
    if (method == "2l.pan") predictors[-cluster, cluster] <- -2
    chosen <- if (method != "default") ifelse(colSums(is.na(holes)) > 0, method, "")
    mice::complete(mice::mice(holes, m, chosen, predictors, maxit = maxit, printFlag = FALSE), "all")
  },
  mixgb = function(m) mixgb::mixgb(holes, m = m, maxit = maxit)
)[[package]]

verbs <- list(
  load = function(numbers) {
    source <- file(path, "rb")
    on.exit(close(source))
    columns <- lapply(numbers[-1], function(levels) {
      values <- readBin(source, "double", numbers[1])
      values[is.nan(values)] <- NA
      if (levels > 0) factor(values, levels = seq_len(levels) - 1) else values
    })
    holes <<- as.data.frame(columns, col.names = paste0("v", seq_along(columns)))
    done <<- NULL
    gc()
    "ok"
  },
  cluster = function(numbers) {
    cluster <<- numbers
    holes[[cluster]] <<- as.integer(holes[[cluster]])
    "ok"
  },
  run = function(numbers) {
    done <<- NULL
    set.seed(numbers[2])
    system.time(done <<- suppressWarnings(impute(numbers[1])), gcFirst = FALSE)[["elapsed"]]
  },
  save = function(numbers) {
    target <- file(path, "wb")
    on.exit(close(target))
    for (table in done) for (at in numbers) {
      values <- table[[paste0("v", at + 1)]]
      writeBin(as.double(if (is.factor(values)) as.character(values) else values), target)
    }
    "ok"
  }
)

if (!requireNamespace(package, quietly = TRUE)) {
  answer("absent")
  quit()
}
answer(as.character(packageVersion(package)))
input <- file("stdin", "r")
while (length(line <- readLines(input, n = 1))) {
  words <- strsplit(line, " ")[[1]]
  answer(tryCatch(verbs[[words[1]]](as.integer(words[-1])), error = function(e) paste("error", e$message)))
}
