"""The sampling design of a result in a few words, for its series and its column of a table."""

from uproctest.data.labels import DesignLabels


def describe_dependence(labels: DesignLabels) -> str:
    """Describe the dependence that the covariance estimator allows for."""
    return ", ".join(_list_dependence(labels, labels.cluster)) or "independent"


def describe_sampling_design(labels: DesignLabels) -> str:
    """Describe the dependence, with the numbers of clusters, and the weights."""
    clusters = " and ".join(f"{item.name} ({item.cluster_count:,})" for item in labels.clusters)
    weights = [f"weighted by {labels.weights}"] if labels.weights else []
    return ", ".join(_list_dependence(labels, clusters) + weights) or "independent"


def _list_dependence(labels: DesignLabels, clusters: str | None) -> list[str]:
    descriptions = [
        clusters and f"clustered by {clusters}",
        labels.strata and f"stratified by {labels.strata.name}",
        labels.time and f"serial in {labels.time.name}",
        labels.wide_row_count and "paired by row",
    ]
    return [str(text) for text in descriptions if text]
