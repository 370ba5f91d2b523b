"""The experiments of Deng and Lumley (2022), "Multiple Imputation Through XGBoost"."""
