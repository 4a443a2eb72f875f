"""Models of the variance, skewness and kurtosis of a kernel's numerator under the null."""
