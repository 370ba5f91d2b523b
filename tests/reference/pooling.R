# Makes up three completed tables (pooling.csv), and writes what R finds in them (pooling.json).
# Run it in this folder with mice, survival, MASS, nnet, survey, emmeans, sandwich, numDeriv and jsonlite.
suppressMessages(for (p in c("mice", "survival", "MASS", "nnet", "survey", "emmeans")) library(p, character.only = TRUE))
set.seed(1)
n <- 180
x <- round(rnorm(n), 2)
g <- sample(c("a", "b", "c"), n, TRUE)
eta <- 0.7 * x + 0.5 * (g == "b")
start <- sample(0:3, n, TRUE)
time <- ceiling(6 * rexp(n, exp(eta)))
base <- data.frame(
  x, g, y = round(eta + rnorm(n), 2), sick = as.integer(rlogis(n) < eta), visits = rpois(n, exp(eta)),
  grade = findInterval(eta + rlogis(n), c(-1, 0.3, 1.5)), time, start, stop = start + time,
  dead = rbinom(n, 1, 0.75), w = round(runif(n, 5000, 15000)), stratum = rep(1:6, 30), psu = sample(4, n, TRUE),
  site = sample(3, n, TRUE)
)
base$clinic <- 10 * base$stratum + base$psu
gaps <- matrix(runif(2 * n) < 0.25, n)
tables <- lapply(1:3, function(i) transform(base,
  x = round(x + gaps[, 1] * rnorm(n), 2), g = ifelse(gaps[, 2], sample(c("a", "b", "c"), n, TRUE), g)
))
write.csv(cbind(.imp = rep(1:3, each = n), do.call(rbind, tables)), "pooling.csv", row.names = FALSE, quote = FALSE)
tables <- lapply(tables, transform, g = factor(g), level = factor(grade))
options(survey.lonely.psu = "fail")
tight <- glm.control(epsilon = 1e-14, maxit = 100)
exact <- list(reltol = 1e-16, maxit = 2000)
fits <- function(f) lapply(tables, f)
numbers <- function(frame) unname(as.matrix(frame))

by_mice <- function(models, ...) {
  pooled <- pool(as.mira(models), ...)
  cbind(numbers(summary(pooled, conf.int = TRUE)[c("estimate", "std.error", "df", "p.value", "conf.low", "conf.high")]),
        pooled$pooled$fmi)
}
# Rubin's rules for what mice cannot take from a fit: estimate, error, and the interval's ends.
by_scalar <- function(parts, dfcom) {
  t(sapply(seq_along(parts[[1]]$q), function(j) {
    p <- pool.scalar(sapply(parts, function(e) e$q[j]), sapply(parts, function(e) e$u[j]), n = dfcom + 1, k = 1)
    c(p$qbar, sqrt(p$t), p$qbar + c(-1, 1) * qt(0.975, p$df) * sqrt(p$t))
  }))
}
with_covariance <- function(models, covariance, dfcom) {
  by_scalar(lapply(models, function(f) list(q = coef(f), u = diag(covariance(f)))), dfcom)
}
by_emmeans <- function(models, dfcom, grid) {
  by_scalar(lapply(seq_along(models), function(i) {
    s <- summary(grid(models[[i]], tables[[i]]))
    list(q = s[[attr(s, "estName")]], u = s$SE^2)
  }), dfcom)
}

linear <- fits(function(d) lm(y ~ x * g, d))
logistic <- fits(function(d) glm(sick ~ x * g, binomial, d, control = tight))
counts <- fits(function(d) glm(visits ~ x + g + offset(log(time)), poisson, d, control = tight))
ordinal <- fits(function(d) polr(level ~ x + g, d, Hess = TRUE, control = exact))
nominal <- fits(function(d) multinom(level ~ x + g, d, Hess = TRUE, reltol = 1e-16, maxit = 2000, trace = FALSE))
cox <- fits(function(d) coxph(Surv(time, dead) ~ x + g, d, model = TRUE))
stratified <- fits(function(d) coxph(Surv(time, dead) ~ x + g + strata(site), d, model = TRUE))
entry <- fits(function(d) coxph(Surv(start, stop, dead) ~ x + g + strata(site), d, model = TRUE))
design <- function(d) svydesign(~psu, strata = ~stratum, weights = ~w, data = d, nest = TRUE)
by_survey <- function(f, make = design) by_mice(fits(function(d) f(make(d))), dfcom = degf(make(tables[[1]])))

results <- list(
  linear = by_mice(linear), logistic = by_mice(logistic), poisson = by_mice(counts), ordinal = by_mice(ordinal),
  multinomial = by_mice(nominal, dfcom = n - 12), cox = by_mice(cox), cox_strata = by_mice(stratified),
  cox_entry = by_mice(entry), cox_entry_only = by_mice(fits(function(d) coxph(Surv(start, stop, dead) ~ x + g, d))),
  inverse_variances = by_mice(fits(function(d) lm(y ~ x + g, d, weights = w))),
  weights = by_mice(fits(function(d) {
    svyglm(sick ~ x + g, svydesign(~1, weights = ~w, data = d), family = quasibinomial, control = tight)
  })),
  survey_linear = by_survey(function(s) svyglm(y ~ x + g, s)),
  survey_logistic = by_survey(function(s) svyglm(sick ~ x + g, s, family = quasibinomial, control = tight)),
  survey_poisson = by_survey(function(s) svyglm(visits ~ x + g, s, family = quasipoisson, control = tight)),
  survey_cox = by_survey(function(s) svycoxph(Surv(start, stop, dead) ~ x + g + strata(site), s)),
  survey_ordinal = with_covariance(fits(function(d) {
    svyolr(level ~ x + g, design(transform(d, w = w / 1e4)), control = exact)
  }), vcov, 18),
  survey_domain = by_survey(function(s) svyglm(y ~ x, s), function(d) subset(design(d), psu != 2 & time > 1)),
  survey_no_clusters = by_survey(function(s) svyglm(y ~ x, s), function(d) svydesign(~1, strata = ~stratum, weights = ~w, data = d)),
  survey_no_strata = by_survey(function(s) svyglm(y ~ x, s), function(d) svydesign(~clinic, weights = ~w, data = d)),
  robust = with_covariance(linear, function(f) sandwich::vcovHC(f, "HC1"), n - 6),
  clusters = with_covariance(logistic, function(f) sandwich::vcovCL(f, base$clinic, "HC1"), 23)
)
results$d1 <- c(D1(as.mira(linear), as.mira(fits(function(d) lm(y ~ x, d))))$result)
results$r_squared <- c(pool.r.squared(as.mira(linear)))

at <- list(x = c(-1, 0.5))
means <- function(f, d) emmeans(f, ~ x + g, at = at, data = d)
results$predict_linear <- by_emmeans(linear, n - 6, means)
results$predict_logit <- by_emmeans(logistic, n - 6, means)
results$contrast <- by_emmeans(cox, sum(base$dead) - 3, function(f, d) {
  contrast(emmeans(f, ~g, data = d), list(c(0, 1, -1)))
})
# Probabilities at the pooled coefficients, with the total covariance.
probabilities <- function(models) {
  flat <- function(f) if (inherits(f, "polr")) c(coef(f), f$zeta) else c(t(coef(f)))
  q <- sapply(models, flat)
  total <- Reduce(`+`, lapply(models, vcov)) / 3 + 4 / 3 * var(t(q))
  rows <- expand.grid(x = at$x, g = factor(c("a", "b", "c")))
  f <- function(beta) c(t(predict(set_coefficients(models[[1]], beta), rows, type = "probs")))
  slope <- numDeriv::jacobian(f, rowMeans(q))
  cbind(f(rowMeans(q)), sqrt(diag(slope %*% total %*% t(slope))))
}
set_coefficients <- function(f, beta) {
  if (inherits(f, "multinom")) {
    f$wts <- c(rbind(0, cbind(0, matrix(beta, 4))))
  } else {
    f$coefficients[] <- beta[seq_along(f$coefficients)]
    if (inherits(f, "polr")) f$zeta[] <- tail(beta, 3)
  }
  f
}
results$predict_ordinal <- probabilities(ordinal)
results$predict_multinomial <- probabilities(nominal)

# The log cumulative hazard of three new rows.
new <- data.frame(x = c(-1, 0.5, 0), g = c("a", "b", "c"), site = c(3, 1, 2), time = c(2, 4.5, 7), start = c(0, 1, 2.5),
                  stop = c(3, 4.5, 8), dead = 0)
hazards <- function(models) by_scalar(lapply(models, function(f) {
  p <- sapply(1:3, function(i) {
    late <- ncol(f$y) == 3
    curve <- if (late) survfit(f, new[i, ], start.time = new$start[i] + 0.01) else survfit(f, new[i, ])
    last <- findInterval(if (late) new$stop[i] else new$time[i], curve$time)
    c(curve$cumhaz[last], curve$std.err[last])
  })
  list(q = log(p[1, ]), u = (p[2, ] / p[1, ])^2)
}), sum(base$dead) - 3)
results$hazard <- hazards(cox)
results$hazard_strata <- hazards(stratified)
results$hazard_entry <- hazards(entry)

# Average marginal effects of x, and of b and c against a, from R's own predictions by the delta method.
margins <- function(models, type, dfcom, w = rep(1, n)) by_scalar(lapply(1:3, function(i) {
  f <- models[[i]]
  d <- tables[[i]]
  effects <- function(beta) {
    mean_at <- function(...) {
      colSums(w * as.matrix(predict(set_coefficients(f, beta), transform(d, ...), type = type))[, , drop = FALSE]) / sum(w)
    }
    as_level <- function(level) do.call(mean_at, list(g = factor(level, levels(d$g))))
    c((do.call(mean_at, list(x = d$x + 1e-4)) - do.call(mean_at, list(x = d$x - 1e-4))) / 2e-4,
      as_level("b") - as_level("a"), as_level("c") - as_level("a"))
  }
  beta <- if (inherits(f, "polr")) c(coef(f), f$zeta) else c(t(coef(f)))
  slope <- numDeriv::jacobian(effects, beta, method.args = list(d = 0.05, eps = 0.01))
  list(q = effects(beta), u = diag(slope %*% vcov(f) %*% t(slope)))
}), dfcom)
results$margins_logistic <- margins(logistic, "response", n - 6)
results$margins_poisson <- margins(counts, "response", n - 4)
results$margins_ordinal <- margins(ordinal, "probs", n - 6)
results$margins_multinomial <- margins(nominal, "probs", n - 12)
results$margins_survey <- margins(fits(function(d) {
  svyglm(sick ~ x + g, design(d), family = quasibinomial, control = tight)
}), "response", 18, base$w)

lines <- sprintf('"%s": %s', names(results), sapply(results, function(r) jsonlite::toJSON(r, digits = I(10))))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "pooling.json")
