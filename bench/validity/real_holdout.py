"""Three studies on real tables, to be run only once the default's settings are final."""

import numpy as np

from bench.validity.real import rdataset, real_study

STUDIES = {
    "incomes": real_study(
        rdataset(
            "stevedata", "gss_wages", ["realrinc", "occ10"], log_income=lambda table: np.log(table.realrinc)
        ),
        ("age", "prestg10", "childs"),
        ("log_income",),
        "log_income ~ age + I(age**2) + prestg10 + childs * gender + educcat",
    ),
    "mothers": real_study(
        rdataset(
            "wooldridge",
            "labsup",
            ["morekids", "boys2", "girls2", "samesex", "worked", "hours", "labinc", "faminc", "agesq"],
        ),
        ("kids", "nonmomi", "educ"),
        ("weeks", "age"),
        "weeks ~ kids + nonmomi + educ + I(educ**2) + kids:black + black + age + agefstm",
    ),
    "chemistry": real_study(
        rdataset("mlmRev", "Chem97", ["lea", "school", "student", "gcsecnt"]),
        ("gcsescore", "gender", "age"),
        ("score",),
        "score ~ gcsescore * gender + I(gcsescore**2) + age",
    ),
}
