"""Every study by name, and the groups that they form."""

from bench.validity import clusters, holdout, known, real, real_holdout, sparse, studies

GROUPS = {
    "tuning": studies.TUNING,
    "holdout": holdout.STUDIES,
    "known": known.STUDIES,
    "real": real.STUDIES,
    "real-holdout": real_holdout.STUDIES,
    "clusters": clusters.STUDIES,
    "sparse": sparse.STUDIES,
}
STUDIES = {name: study for group in GROUPS.values() for name, study in group.items()}
