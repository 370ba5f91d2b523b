# Makes describe_long.csv, a made-up long form, and describe.csv, its pooled descriptives by survey and mice.
# Run it in this folder: Rscript describe.R
suppressMessages({library(survey); library(mice)})
set.seed(1)
n <- 60
m <- 3
base <- data.frame(
  .id = 1:n, arm = sample(c("a", "b"), n, TRUE), x = round(rlnorm(n, 2, 0.6), 2), count = rpois(n, 4),
  g = sample(c("u", "v", "z"), n, TRUE), w = round(runif(n, 0.5, 4), 2), site = sample(15, n, TRUE)
)
gaps <- sapply(c("arm", "x", "g"), function(name) sample(n, 12))
long <- do.call(rbind, lapply(1:m, function(i) {
  for (name in colnames(gaps)) base[gaps[, name], name] <- sample(base[[name]], 12)
  cbind(.imp = i, base)
}))
write.csv(long, "describe_long.csv", row.names = FALSE, quote = FALSE)

pooled <- function(designs, statistic) {
  fits <- sapply(designs, statistic)
  df <- min(sapply(designs, degf))
  p <- pool.scalar(fits[1, ], fits[2, ], n = df + 1, k = 1)
  # mice puts a floor under the missing information, which matters only where the tables agree.
  if (p$b == 0) p$df <- df * (df + 1) / (df + 3)
  list(estimate = p$qbar, margin = qt(0.975, p$df) * sqrt(p$t))
}
figures <- function(fit) c(coef(fit), vcov(fit))
share <- function(designs, test) pooled(designs, function(d) figures(svymean(as.numeric(test(d$variables)), d)))

results <- list()
for (case in c("plain", "by", "weights", "by weights", "cluster", "by weights cluster")) {
  for (group in if (grepl("by", case)) c("a", "b") else "") {
    designs <- lapply(split(long, long$.imp), function(table) {
      if (group != "") table <- table[table$arm == group, ]
      if (!grepl("weights", case)) table$w <- 1
      svydesign(if (grepl("cluster", case)) ~site else ~1, weights = ~w, data = table)
    })
    add <- function(column, level, statistic, estimate, limits) {
      results[[length(results) + 1]] <<- data.frame(
        case, column, level, statistic, group, estimate, conf_low = limits[1], conf_high = limits[2]
      )
    }
    for (column in c("x", "count")) {
      formula <- reformulate(column)
      p <- pooled(designs, function(d) figures(svymean(formula, d)))
      add(column, "", "mean", p$estimate, p$estimate + c(-1, 1) * p$margin)
      p <- pooled(designs, function(d) {
        v <- figures(svyvar(formula, d))
        c(sqrt(v[1]), v[2] / (4 * v[1]))
      })
      add(column, "", "sd", p$estimate, p$estimate * exp(c(-1, 1) * p$margin / p$estimate))
      quantile <- function(at) {
        mean(sapply(designs, function(d) coef(svyquantile(formula, d, at, qrule = "school", ci = FALSE))))
      }
      median <- quantile(0.5)
      p <- share(designs, function(table) table[[column]] <= median)
      margin <- p$margin * 0.5 / sqrt(p$estimate * (1 - p$estimate))
      add(column, "", "median", median, sapply(0.5 + c(-1, 1) * margin, quantile))
    }
    for (level in c("u", "v", "z")) {
      p <- share(designs, function(table) table$g == level)
      margin <- p$margin / (p$estimate * (1 - p$estimate))
      add("g", level, "share", p$estimate, plogis(qlogis(p$estimate) + c(-1, 1) * margin))
    }
  }
}
results <- do.call(rbind, results)
results[6:8] <- signif(results[6:8], 9)
write.csv(results, "describe.csv", row.names = FALSE, quote = FALSE)
