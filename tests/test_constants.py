"""Every constant that changes a p-value is in constants.py, with one use and a reason.

The tests parse the source. They cannot judge whether a reason or an exemption is true, or whether
two uses in one module have the same purpose. `find_literals` says which literals it misses.
"""

import ast
from collections import defaultdict
from pathlib import Path

from uproctest import constants

# Lower this when a tuning constant is removed. Raise it only for a new method, never for a fix.
MAX_TUNING_CONSTANTS = 69
RESOLUTION_HEADING = "# ==== Part 2: resolution, set by time and memory ===="

PACKAGE_DIRECTORY = Path(constants.__file__).parent
MODULES = {
    path.relative_to(PACKAGE_DIRECTORY).with_suffix("").as_posix(): ast.parse(
        path.read_text("utf-8")
    )
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
}
CONSTANTS_LINES = Path(constants.__file__).read_text("utf-8").splitlines()
# These are not searched for other constants. Every other package is, including any new one.
NON_NUMERICAL = {"__init__", "_utils", "api", "constants", "reporting", "results", "side"}
NUMERICAL_MODULES = {
    name: tree for name, tree in MODULES.items() if name.split("/")[0] not in NON_NUMERICAL
}

# Constants on which several modules must agree.
SHARED_CONSTANTS = {
    # Every piecewise linear fit in x has segments of one length.
    "SEGMENT_SIZE": {
        "kernels/null_moments/pilot_residuals",
        "nuisance/informative_weights",
        "nuisance/linear_fit",
        "nuisance/treatment",
    },
    # Every fit whose residuals are rescaled caps the leverage alike.
    "MAX_LEVERAGE": {
        "empirical_likelihood/fit",
        "empirical_likelihood/second_order",
        "kernels/null_moments/pilot_residuals",
        "nuisance/first_stage/indices",
        "nuisance/informative_weights",
        "nuisance/linear_fit",
        "nuisance/partially_linear",
        "nuisance/treatment",
    },
    # Each is a pretest that chooses the more general of two models.
    "SCREENING_LEVEL": {
        "data/default_design",
        "nuisance/first_stage/selection",
        "nuisance/informative_weights",
    },
    # Both take the scale of an unsampled outlier from neighboring pools.
    "OUTLIER_POOL_COUNT": {
        "kernels/null_moments/pilot_residuals",
        "kernels/null_moments/pooled_moments",
    },
    # Both convert the kurtosis of the linear weights to a number of observations.
    "UNIFORM_DESIGN_KURTOSIS": {"inference/scale_penalty", "process/jackknife"},
    # Both estimate a skewness that matters just when the sample lacks its tail.
    "SKEWNESS_INFLATION": {"inference/studentization", "kernels/null_moments/linear_moments"},
    # Enumerated and conditional kernels scale the size that pairs need by their order.
    "SMALLEST_WINDOW_SIZE": {"grid/bandwidths", "kernels/conditional/design", "kernels/enumerated"},
    # Each reads a quantile from bootstrap draws.
    "MIN_TAIL_DRAWS": {
        "empirical_likelihood/bootstrap_t",
        "empirical_likelihood/second_order",
        "inference/distributions",
    },
    "MAX_TAIL_PROBABILITY": {"empirical_likelihood/bootstrap_t", "inference/distributions"},
    # Both match two distributions at one quantile.
    "REFERENCE_LEVEL": {"covariance/spectrum", "inference/sup_test"},
    # A series is binned like independent observations, and several ways of clusters like one.
    "BINNING_THRESHOLD": {"covariance/independent", "covariance/serial"},
    "X_BIN_COUNT": {"covariance/independent", "covariance/serial"},
    "CLUSTERED_BINNING_THRESHOLD": {"covariance/cluster", "covariance/multiway"},
    # Both ask whether a treatment's effect is identified.
    "MIN_OVERLAP": {"nuisance/doubly_robust", "nuisance/treatment"},
    # The controls' estimation error is added to the scores, multiplier by multiplier.
    "CONTROL_MULTIPLIER_COUNT": {"process/scan", "nuisance/partially_linear"},
    # The first stage clips its features and its targets alike.
    "FIRST_STAGE_TAIL_SHARE": {"nuisance/first_stage/features", "nuisance/first_stage/indices"},
    # Both ask whether a regression can afford its columns.
    "OBSERVATIONS_PER_REGRESSOR": {"kernels/conditional/design", "nuisance/first_stage/regression"},
    # Both search for a jump by Schwarz's criterion.
    "JUMP_PARAMETER_COUNT": {"nuisance/first_stage/selection", "nuisance/treatment"},
    # Both bound a predicted scale of the errors.
    "MIN_RELATIVE_SCALE": {"kernels/conditional/linear", "nuisance/first_stage/indices"},
    # The same number of controls enter products, with each other and with the index.
    "MAX_INTERACTED_CONTROLS": {
        "nuisance/first_stage/regression",
        "nuisance/first_stage/selection",
    },
    # Two calibrations apply this minimum, and a warning prints it.
    "MIN_WINDOW_OBSERVATIONS": {"inference/multiscale", "inference/permutation", "api/diagnostics"},
}

# The reasons for which a number may stay outside constants.py.
MATHEMATICAL = "fixed by a formula, a published algorithm or a data format"
ROUNDING = "keeps rounding error, overflow or underflow out"
SOLVER = "controls an iteration, and changes a result only within its tolerance"
PERFORMANCE = "a cost model or a task size, which changes a result only by rounding"
RANDOM_STREAM = "selects the Monte Carlo draws, and not their distribution"
REFUSAL = "decides whether input is refused"
NO_PVALUE = "affects only a message, a plot, a fitted curve or a confidence interval"
MODEL_GRID = "changes p-values, but is a table that defines a model, and not one number"
PUBLIC_DEFAULT = "the default of a public argument, which the signature shows"

# Module-level constants, by reason and module.
EXEMPT_CONSTANTS = {
    MATHEMATICAL: {
        "covariance/spectrum": "RANDOM_WALK",
        "data/periods": "CALENDAR_YEARS MIN_CALENDAR_CODES",
        "empirical_likelihood/fit": "_UNCONSTRAINED_SOLUTION",
        "empirical_likelihood/named_kernels": "_NONNEGATIVE NAMED_KERNELS",
        "inference/transforms": "UNIFORM_KURTOSIS",
        "kernels/estimand": "CORRELATION_BOUNDS",
        "kernels/kendall_sweep": "_SIBLING_SIGN",
        "kernels/null_moments/permutation_moments": "KURTOSIS_PER_NONLINEAR_FRACTION",
        "nuisance/first_stage/indices": "BOUNDED_FUNCTION_COUNT",
        "tuples/kernel": "NUMERATOR_ROW DENOMINATOR_ROW",
    },
    ROUNDING: {
        "covariance/base": "MAX_JACKKNIFE_LEVERAGE",
        "covariance/series_noise": "ROUNDING_TOLERANCE",
        "data/expressions": "ROW_ORDER_TOLERANCE",
        "empirical_likelihood/bootstrap_t": "MAX_NORMAL_SCORE",
        "empirical_likelihood/fit": "COLLINEARITY_TOLERANCE",
        "empirical_likelihood/solver": "MAX_TILT _RIDGE",
        "inference/permutation": "TIE_TOLERANCE",
        "kernels/conditional/linear": "REGRESSION_PRECISION INDEX_PRECISION",
        "kernels/conditional/quantile": "RESIDUAL_PRECISION",
        "kernels/conditional/scores": "MIN_RESIDUAL_SHARE",
        "nuisance/doubly_robust": "MIN_CONTRAST PREDICTION_PRECISION",
        "nuisance/first_stage/ridge": "MIN_RELATIVE_PENALTY",
        "nuisance/first_stage/selection": "MIN_RESIDUAL_VARIANCE",
        "nuisance/least_squares": "COLLINEARITY_TOLERANCE",
        "sample": "ROUNDING_ERROR_FACTOR",
        "tuples/simplex": "ZERO_TOLERANCE _DETERMINANT_RELATIVE_ERROR",
    },
    MODEL_GRID: {"covariance/spectrum": "FRACTIONAL_ORDERS KNEES_AND_CROSSOVERS"},
    SOLVER: {
        "covariance/spectrum": "NEGLIGIBLE_PROBABILITY QUANTILE_ITERATIONS",
        "empirical_likelihood/boundary": (
            "ACTIVE_TILT_THRESHOLD MAX_ACTIVE_TUPLES_PER_PASS MAX_WARM_START_ITERATIONS "
            "WARM_START_THRESHOLD"
        ),
        "empirical_likelihood/methods": "MAX_ROOT_ITERATIONS",
        "empirical_likelihood/solver": "MAX_PASSES DECREMENT_TOLERANCE",
        "kernels/conditional/quantile": "MAX_ITERATIONS GRADIENT_TOLERANCE",
        "kernels/quantile": "MAX_TIE_BREAKING_ITERATIONS",
        "kernels/quantile_fit": "MAX_PIVOTS",
    },
    PERFORMANCE: {
        "data/prepare": "MIN_PARALLEL_SORT_ROWS",
        "empirical_likelihood/resampling": "COUNTS_PER_BATCH",
        "empirical_likelihood/solver": "_CHUNK_SIZE",
        "empirical_likelihood/stream": "VALUES_PER_CHUNK VALUES_PER_TASK MAX_RESULT_VALUES",
        "kernels/conditional/compression": "OBSERVATIONS_PER_TASK",
        "kernels/quantile_fit": (
            "SUBSAMPLING_THRESHOLD PREPROCESSING_THRESHOLD PREPROCESSING_MARGIN "
            "MAX_PREPROCESSING_ROUNDS"
        ),
        "nuisance/first_stage/ridge": "MIN_PARALLEL_ENTRIES",
        "nuisance/first_stage/selection": "FEATURES_PER_BLOCK",
        "nuisance/least_squares": (
            "DENSE_THRESHOLD MAX_COEFFICIENTS_PER_SOLVE CHUNK_ROWS MAX_DENSE_ENTRIES_PER_ROW"
        ),
        "process/permutation_sampler": "ESTIMATED_SECONDS_PER_ENTRY",
        "process/window_loop": "CHUNK_ROWS CHUNK_SECONDS",
        "smoothing/bands": "EVALUATION_CHUNK_SIZE",
        "tuples/enumeration": "TUPLES_PER_BLOCK",
        "tuples/kernel": "MAX_UNINTERRUPTIBLE_SECONDS",
        "tuples/user": "LOOP_CACHE_SIZE",
    },
    RANDOM_STREAM: {
        "empirical_likelihood/resampling": "VALUES_PER_TASK",
        "inference/bootstrap": "PANELS",
        "inference/permutation": "PERMUTATIONS_PER_TASK",
        "tuples/enumeration": "_SEED_MODULUS",
    },
    REFUSAL: {
        "data/formula": "MAX_INTERACTION_LEVELS",
        "data/grid_options": "MAX_THRESHOLDS",
        "data/prepare": "MIN_OBSERVATIONS MAX_OBSERVATIONS",
        "sample": "MIN_CLUSTERS",
        "data/sampling_design": "MAX_GROUPS MIN_MEAN_GROUP_SIZE",
        "empirical_likelihood/methods": "MIN_FEASIBLE_RESAMPLES",
        "grid/bandwidths": "MAX_WINDOWS MAX_TOTAL_WINDOW_SIZE",
        "inference/permutation": "MAX_SECONDS",
        "kernels/user": "MAX_TUPLES_LIMIT",
        "nuisance/linear_fit": (
            "MAX_EXPLICIT_COLUMNS MAX_COLUMN_SHARE MIN_UNEXPLAINED_SHARE COARSE_SEGMENT_FACTOR"
        ),
        "process/scan": "MAX_SCORES MAX_SECONDS",
        "tuples/enumeration": "MAX_ORDER",
        "tuples/user": (
            "VALIDATION_TUPLE_COUNT INTERPRETED_TUPLE_COUNT RELATIVE_TOLERANCE "
            "VALIDATION_TIMEOUT_SECONDS"
        ),
    },
    NO_PVALUE: {
        "data/prepare": "SINGLETON_WARNING_FRACTION",
        "grid/bandwidths": "DENSE_GRID_BUDGET",
        "inference/inversion": "LOG2_SEARCH_RANGE BISECTION_ITERATIONS",
        "inference/resolution": "MIN_INDEPENDENT_UNITS MIN_REPORTED_RATIO",
        "kernels/bracketing": "LOCATION_DENSITY LINEAR_PROFILE_SLOPES",
        "kernels/quantile": "SPARSITY_BANDWIDTH",
        "kernels/threshold": "PLOTTED_QUANTILES",
        "smoothing/bands": "PRUNING_GRID_SIZE",
        "smoothing/binned_curve": (
            "MAX_BINS MIN_TAIL_BIN_SIZE MAX_TAIL_BIN_WIDTH RANK_REFERENCE_SIZE"
        ),
        "smoothing/constrained_fit": (
            "MAX_CONVEX_KNOTS MAX_MONOTONE_KNOTS MAX_UNIMODAL_BINS MAX_QUANTILE_CONVEX_KNOTS "
            "QUANTILE_SMOOTHING"
        ),
        "smoothing/fitted_curves": "CROSSING_TOLERANCE",
        "smoothing/distribution_curves": "MAX_CURVE_POINTS MAX_HISTOGRAM_BINS",
        "smoothing/extremum": (
            "POLYNOMIAL_DEGREES CHECK_DEGREE KINK_SPACING MAX_LEVERAGE EVALUATION_GRID"
        ),
    },
    PUBLIC_DEFAULT: {"kernels/user": "COMPLETE_TUPLES"},
}

# The results of `find_literals`, by reason and by top-level function or class. A listed value may
# occur there any number of times.
EXEMPT_LITERALS = {
    MATHEMATICAL: {
        "covariance/serial:SeriesCovariance": "0.75 1.5**2",
        "data/periods:_parse_calendar_codes": "4 10 12 52 53 100 1970 10000",
        "data/periods:convert_calendar_codes": "4 5 6 8 10",
        "covariance/spectrum:count_cosines": "3",
        "covariance/spectrum:_approximate_tail": "0.339 0.661 5.51",
        "data/labels:ColumnEncoding": "86400000000.0",
        "empirical_likelihood/bootstrap_t:_draw_t_statistics": "0.5",
        "empirical_likelihood/methods:build_published_test": "0.5",
        "empirical_likelihood/second_order:_estimate_second_order_term": "3 4 8",
        "grid/bandwidths:compute_threshold_probabilities": "0.5",
        "inference/bootstrap:_draw_chunk": "3 4",
        "inference/bootstrap:_shuffle_normal_quantiles": "0.5 2**16",
        "inference/studentization:_compute_z_cap": "4",
        "inference/transforms:apply_kurtosis_correction": "1.5 6",
        "inference/transforms:apply_hall_transform": "1.5 6",
        "data/grid_options:parse_grid": "0.5",
        "grid/bandwidths:GridOptions": "0.5",
        "kernels/quantile_bracketing:QuantileBracketingEvaluator": "4",
        "kernels/bracketing:WeightProfile": "3 4",
        "kernels/bracketing:_compute_extrapolating_weights": "3",
        "kernels/conditional/linear:ConditionalLinearEvaluator": "4",
        "kernels/conditional/quantile:ConditionalQuantileEvaluator": "4",
        "kernels/conditional/quantile:_compute_check_loss": "0.5 4",
        "kernels/conditional/quantile:_minimize_check_loss": "3",
        "kernels/capped_mean:CappedMeanKernel": "1/2",
        "kernels/capped_mean:_ThresholdSequence": "4",
        "kernels/instrument:_RegionEvaluator": "4",
        "kernels/first_stage:FirstStage": "3",
        "kernels/kendall_binned:BinnedKendallEvaluator": "0.5 3 4",
        "kernels/kendall_sweep:_allocate_sweep_workspace": "4",
        "kernels/kendall_sweep:_fill_simplex_projections": "4",
        "kernels/kendall_sweep:compute_concordances": "4",
        "kernels/local_threshold:LocalThresholdEvaluator": "4 4.0",
        "kernels/null_moments/linear_moments:compute_null_moments": "3",
        "kernels/null_moments/permutation_moments:_fill_permutation_moments": "3 4 4.0 6",
        "kernels/paired:PairedThresholdEvaluator": "4",
        "kernels/quantile:QuantileEvaluator": "4",
        "kernels/quantile:_compute_null_moments": "3 6",
        "kernels/simplex:SimplexEvaluator": "3",
        "kernels/simplex:SimplexKernel": "0.5 3",
        "kernels/threshold:_fill_indicator_moments": "4",
        "kernels/threshold:_tabulate_weight_powers": "3",
        "nuisance/first_stage/indices:_fill_functions": "3 4",
        "nuisance/first_stage/selection:choose_control_features": "0.5 3",
        "nuisance/treatment:_compute_leverage_corrections": "5",
        "smoothing/binned_curve:_BinEstimator": "4",
        "tuples/enumeration:_sample_tuples": "2.0**(-53)",
        "tuples/simplex:_evaluate_simplex_1d": "3",
        "tuples/simplex:_evaluate_simplex_2d": "3 4",
        "tuples/simplex:_evaluate_simplex_3d": "4 5",
        "tuples/simplex:create_simplex_kernel": "3",
    },
    MODEL_GRID: {
        "covariance/series_noise:_tabulate_local_shapes": "0.5 3 100",
    },
    ROUNDING: {
        "covariance/spectrum:_approximate_tail": "120",
        "covariance/spectrum:match_student": "20",
        "data/columns:_infer_typed_array": "2**63",
        "data/columns:factorize_column": "2**53",
        "data/expressions:ExpressionScope": "2**53",
        "data/rounding:_bound_rounding_error": "2.0**53",
        "empirical_likelihood/fit:_compute_joint_estimate": "1.25",
        "empirical_likelihood/solver:_accumulate_sums": "0.7 2.5",
        "grid/bandwidths:_choose_centers": "2.0**50",
        "kernels/null_moments/pooled_moments:pool_null_moments": "0.25",  # between half-integers
        "kernels/paired:PairedRankEvaluator": "2.0**(-40)",
        "kernels/paired:PairedThresholdEvaluator": "2.0**(-50)",
        "kernels/paired:_apply_contrast": "4",
        "kernels/polynomial:PolynomialEvaluator": "200",
        "kernels/polynomial:_fit_polynomials": "4",
        "kernels/quantile:_compute_rank_scores": "8",
        "nuisance/first_stage/features:Marginals": "2.0**(-48)",
        "nuisance/linear_fit:_standardize_controls": "2.0**(-49)",
        "sample:estimate_relative_precision": "200 256 2.0**(-23) 2.0**(-50)",
    },
    SOLVER: {
        "empirical_likelihood/boundary:_maximize_surrogate": "0.0001",
        "empirical_likelihood/boundary:solve_stream": "0.1 0.8",
        "empirical_likelihood/methods:_ProfileRatio": "0.0001 100",
        "empirical_likelihood/solver:solve_multipliers": "0.0001 0.25 0.5 0.9",
        "inference/inversion:compute_simultaneous_intervals": "40",
        "kernels/conditional/quantile:_minimize_check_loss": "0.5 1.25",
        "smoothing/constrained_fit:_fit_convex_regression": "30",
    },
    PERFORMANCE: {
        "grid/binning:_sum_by_bin": "4",
        "inference/bootstrap:draw_maxima": "10 3",
        "kernels/conditional/linear:ConditionalLinearEvaluator": "5",
        "kernels/kendall_sweep:compute_simplex_projections": "2**16",
        "kernels/quantile_fit:_bracket_quantile": "2.5 3",
        "kernels/quantile_fit:_run_quickselect": "3 4",
        "nuisance/partially_linear:_predict_block_means": "2**18",
        "process/permutation_sampler:PermutationSampler": "2e-05",
        "tuples/user:_time_kernel": "3",
        "tuples/user:validate_kernel": "4",
    },
    RANDOM_STREAM: {
        "empirical_likelihood/resampling:assign_random_groups": "3",
        "empirical_likelihood/resampling:draw_resample_counts": "5",
        "empirical_likelihood/second_order:estimate_second_order_terms": "4",
        "kernels/enumerated:EnumerationEvaluator": "1000003 2**63",
        "nuisance/first_stage/learner:Learner": "2**32",
    },
    REFUSAL: {
        "data/columns:_encode_ordered_categories": "0.5",
        "data/columns:reject_numeric_text": "1000",
        "data/containers:_split_nested_list": "100",
        "data/containers:parse_column_names": "100",
        "tuples/user:_verify_compiled_values": "16",
    },
    NO_PVALUE: {
        "data/columns:_find_offending_level": "3 4 5",
        "data/containers:get_column": "3 20",
        "data/wide:_validate_wide_table": "5",
        "empirical_likelihood/second_order:_is_degenerate": "1.5 3.84 4",
        "inference/resolution:compute_resolution_limit": "1/2",
        "smoothing/binned_curve:choose_bin_boundaries": "0.42 4 20 10000",
        "smoothing/extremum:_transform_outcome": "5",
    },
}


def list_assigned_names(statement):
    """Return the names that ``statement`` binds, if it is an assignment."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return []
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return [
        node.id if isinstance(node, ast.Name) else node.attr
        for target in targets
        for node in ast.walk(target)
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)
    ]


def is_number(node):
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)


def find_numeric_constants(tree):
    """Return the names that a module assigns at its top level from an expression with a number."""
    return [
        name
        for statement in tree.body
        if any(map(is_number, ast.walk(statement)))
        for name in list_assigned_names(statement)
    ]


def find_literals(node):
    """Yield the source of each number under ``node`` that could be a tuning constant.

    It skips, and so cannot catch a tuning constant that is written as:

    - 0, 1 or 2, as in ``x / 2``, except in a fraction or a power of literals such as ``1 / 2``;
    - a magnitude of at most 1e-6 or at least 1e100, which guards against rounding or overflow;
    - an exponent of ½, 1.5, 3 or 4, as in a moment;
    - an index, a dimension of an allocated array, or a ``np.uint64``, as in a hash;
    - part of a cost model, which is assigned or passed to a name that contains "seconds".
    """
    names = [node.arg or ""] if isinstance(node, ast.keyword) else list_assigned_names(node)
    if any("seconds" in name for name in names):
        return
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Constant(value) if is_number(node):
            if value not in (0, 1, 2) and 1e-6 < value < 1e100:
                yield ast.unparse(node)
        case ast.BinOp(ast.Constant(int() | float()), ast.Div() | ast.Pow(), right) if is_number(
            strip_sign(right)
        ):
            yield ast.unparse(node).replace(" ", "")
            children = []
        case ast.BinOp(base, ast.Pow(), exponent) if is_number(strip_sign(exponent)):
            if strip_sign(exponent).value in (0.5, 1.5, 3, 4):
                children = [base]
        case ast.Subscript(array, index):
            children = [array, *drop_numbers(index)]
        case ast.Call(ast.Attribute(attr="empty" | "zeros" | "ones"), [shape, *_]):
            children = drop_numbers(shape)
        case ast.Call(ast.Name("allocate_workspace" | "allocate_scratch")):
            children = []
        case ast.Call(ast.Attribute(attr="uint64"), [argument]):
            children = drop_numbers(argument)
    for child in children:
        yield from find_literals(child)


def strip_sign(node):
    return node.operand if isinstance(node, ast.UnaryOp) else node


def drop_numbers(node):
    """Return the elements of a tuple, or ``node`` itself, that are not plain numbers."""
    elements = node.elts if isinstance(node, ast.Tuple) else [node]
    return [element for element in elements if not is_number(strip_sign(element))]


def expand_exemptions(exemptions):
    """Return the (location, item) pairs of all categories."""
    return {
        (location, item)
        for items_by_location in exemptions.values()
        for location, items in items_by_location.items()
        for item in items.split()
    }


def list_definitions():
    """Return the name and the zero-based line of each constant in constants.py."""
    _docstring, *statements = MODULES["constants"].body
    assert all(isinstance(statement, ast.Assign) for statement in statements)
    return [
        (name, statement.lineno - 1)
        for statement in statements
        for name in list_assigned_names(statement)
    ]


def test_each_constant_is_one_number_with_a_reason():
    definitions = list_definitions()
    assert len(dict(definitions)) == len(definitions), "a constant is defined twice"
    for name, line in definitions:
        assert type(getattr(constants, name)) in (int, float), name
        comment = CONSTANTS_LINES[line - 1]
        assert comment.startswith("# ") and comment.endswith("."), f"{name} has no reason above it"


def test_each_constant_is_used_by_one_module():
    users = defaultdict(set)
    for module, tree in MODULES.items():
        for node in ast.walk(tree):
            match node:
                case ast.Attribute(ast.Name("constants"), name):
                    users[name].add(module)
                case ast.ImportFrom("uproctest.constants"):
                    raise AssertionError(f"{module} must read constants.NAME, to allow patching")
    assert users.keys() == dict(list_definitions()).keys()
    shared = {name: modules for name, modules in users.items() if len(modules) > 1}
    assert shared == SHARED_CONSTANTS


def test_other_module_level_constants_are_exempt():
    found = {
        (module, name)
        for module, tree in NUMERICAL_MODULES.items()
        for name in find_numeric_constants(tree)
    }
    assert found == expand_exemptions(EXEMPT_CONSTANTS)


def test_unnamed_literals_are_exempt():
    found = {
        (f"{module}:{statement.name}", literal)
        for module, tree in NUMERICAL_MODULES.items()
        for statement in tree.body
        if isinstance(statement, ast.FunctionDef | ast.ClassDef)
        for literal in find_literals(statement)
    }
    assert found == expand_exemptions(EXEMPT_LITERALS)


def test_literal_search_separates_tuning_from_arithmetic():
    tuning = "ratio**8 + round(2 * n ** (1 / 3)) + x[: 12 * n] - 0.25 + (size <= 1 / 2) + 2**-7"
    assert list(find_literals(ast.parse(tuning))) == ["8", "1/3", "12", "0.25", "1/2", "2**(-7)"]
    arithmetic = "seconds = 30 * n; y = np.zeros((3, n))[:, 4] ** 3 / max(2 * s**-1.5, 1e-12)"
    assert not list(find_literals(ast.parse(arithmetic)))


def test_tuning_constant_count_does_not_grow():
    resolution_line = CONSTANTS_LINES.index(RESOLUTION_HEADING)
    assert sum(line < resolution_line for _, line in list_definitions()) <= MAX_TUNING_CONSTANTS
