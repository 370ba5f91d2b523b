"""Three studies on real tables, to be run only once the default's settings are final."""

import numpy as np

from bench.validity.real import rdataset, real_study

STUDIES = {
    "diamonds": real_study(
        rdataset(
            "ggplot2", "diamonds", ["price", "x", "y", "z"], log_price=lambda table: np.log(table.price)
        ),
        ("carat", "depth", "table"),
        ("log_price",),
        "log_price ~ carat * depth + I(carat**2) + table + clarity",
    ),
    "earnings": real_study(
        rdataset("AER", "CPSSW8"),
        ("education", "age", "gender"),
        ("earnings",),
        "earnings ~ education * gender + age + I(age**2)",
    ),
    "pharmacy": real_study(
        rdataset("Ecdat", "VietNamI", ["commune"]),
        ("illness", "lnhhexp", "insurance"),
        ("pharvis", "age"),
        "pharvis ~ illness * insurance + I(illness**2) + lnhhexp + age",
        "poisson",
    ),
}
