"""The imputation methods. Each fits a sampler to one column, and the sampler draws that column's gaps."""
