"""The constants that change a p-value. Each has one meaning, and the comment above it says why.

Part 1 has the statistical tuning constants, which trade level against power. Part 2 has the
resolution constants, which trade accuracy against time and memory. "Ablation" names the design in
"What breaks without each" (docs/formulas.md) that measures a constant; symbols are those of that
page. A comment that names no source or simulation gives only the constant's effect or trade-off:
no evidence is recorded for its exact value.

Code reads ``constants.NAME`` where it uses the value, so that a test or a benchmark can patch it.
A compiled function freezes the value in its disk cache: patch the constants that it reads only
under ``NUMBA_DISABLE_JIT=1``.
"""

# ==== Part 1: statistical tuning ====

# ---- Ties from rounding (docs/data.md) ----

# A value's error bound, in units of its lowest set bit. Cancellation leaves trailing zero bits,
# and an error of a few such units.
TIE_LOWEST_BIT_FACTOR = 4
# The least error bound, relative to the value: the error of arithmetic without cancellation.
TIE_MIN_RELATIVE_ERROR = 2.0**-46
# The largest error bound, absolute and relative to the largest value. Larger differences are real.
TIE_MAX_ERROR = 2.0**-8
# The fewest exact duplicates in a run, since rounding errors take few distinct values.
TIE_MIN_DUPLICATES = 2
# The margin on each side of a run, in run widths, that must be nearly empty. A dense stretch of
# real values has no such margin.
TIE_SEPARATION_RATIO = 16
# Shorter runs can arise by chance, and need a proportionally wider margin.
TIE_SHORT_RUN_LENGTH = 32
# The margin may hold one other value for this many in the run, so that a stray value is tolerated.
TIE_OBSERVATIONS_PER_NEIGHBOR = 4

# ---- Detection of a time series (docs/data.md) ----

# The relative deviation of an evenly spaced x's gaps from whole steps. A larger value accepts
# coarser rounding, and takes more irregular samples for a series.
SPACING_TOLERANCE = 0.1
# An evenly spaced x is still a series if this share of its rows repeat a value. Integers that are
# drawn at random, and mostly one step apart, repeat far more often.
MAX_REPEATED_SHARE = 0.05

# ---- The grid. Any values are valid: they choose the cells, and so affect power ----

# The least ratio of consecutive default bandwidths. A smaller one fits a violation better.
BANDWIDTH_RATIO = 1.5
# The fewest observations in a default window, which enumerated and conditional kernels scale with
# their order. Smaller windows are many and have little power.
SMALLEST_WINDOW_SIZE = 18
# Centers per bandwidth for one covariate. More match a violation's location better.
CENTERS_PER_BANDWIDTH = 2
# The same for d > 1 covariates. At 2, the number of windows over a point would grow as 4^d.
BOX_CENTERS_PER_BANDWIDTH = 1
# Steps between the centers of the widest windows, so that one is centered on the whole sample.
WIDEST_LEVEL_STEP_COUNT = 2
# The least bandwidth of a window of adjacent discrete values, over their range of ranks. Above
# 0.5, the first and the last value have a positive weight.
ADJACENT_WINDOW_BANDWIDTH_FACTOR = 0.6
# Default thresholds of the stochastic test. More reach further into the tails, and add cells.
THRESHOLD_COUNT = 9

# ---- Null moments of the mean (docs/formulas.md, "The null models") ----

# Observations in a segment of any piecewise linear fit in x. Shorter segments leave less of the
# curve in the residuals, and fewer degrees of freedom.
SEGMENT_SIZE = 12
# The cap on a leverage: the share of a variance that a fit removes. It keeps corrections finite.
MAX_LEVERAGE = 0.9
# Residual moments are pooled over POOL_FACTOR × n^POOL_POWER neighbors. Chosen by simulation, and
# matters little. Ablation: power for a narrow dip.
POOL_FACTOR = 2.0
# Below 1, so that the variance floor stays local. Ablation: power for a dip in revenue.
POOL_POWER = 0.6
# The pools whose mean σ scales an outlier that one pool may lack. Fewer miss rare events, and more
# let a noisy part hide a violation in a quiet one. Ablation: power for a dip in revenue.
OUTLIER_POOL_COUNT = 3
# How far heavy tails lower a small window's variance floor F. Chosen by simulation.
# Ablation: power for a dip under lognormal noise.
KURTOSIS_VARIANCE_SHRINKAGE = 40.0
# How far a sample understates the skewness δ₂ that heteroskedasticity gives a numerator. Chosen by
# simulation. Ablation: level for x(exp(e) - √e) with lognormal x.
SKEWNESS_BIAS_FACTOR = 16.0
# Multiplies a sample skewness, of the tail or of the clusters' scores, which a sample understates
# when it misleads. Chosen by simulation. Ablation: level for clusters with opposed slopes.
SKEWNESS_INFLATION = 2.0

# ---- Null moments with weights, quantiles and wide tables ----

# The residuals nearest to a quantile fit that estimate its density, in standard deviations of the
# quantile's rank: two on each side. More give less variance and more bias.
QUANTILE_DENSITY_BANDWIDTH = 4.0
# A paired kernel's variance floor, over its sum of squared projections. The jackknife is exact
# there, so the floor only keeps z finite where all subjects have the same contrast.
PAIRED_VARIANCE_FLOOR_FACTOR = 0.5

# ---- The default z (docs/formulas.md, "The default z") ----

# The fewest observations in a tested window: the fewest for which a perfect order has a
# probability under 1%.
MIN_WINDOW_OBSERVATIONS = 5
# The fewest effective observations, and clusters, in a tested window. One gives no variance.
MIN_EFFECTIVE_UNITS = 2
# The kurtosis of the linear weights up to which observations count as evenly spaced, and in full.
# Chosen by simulation. Ablation: level for noise ∝ x with lognormal x.
UNIFORM_DESIGN_KURTOSIS = 3.0
# The fraction of its squared support beyond which Pearson's type II is not trusted. It keeps the z
# of a perfect order finite.
PEARSON_SUPPORT_CLIP = 0.9
# This over n² is added to 1 / df, for very small samples. Chosen by simulation. Ablation: level of
# a map of 20 rows.
FINITE_SAMPLE_DF_COEFFICIENT = 24.0
# Multiplies the effect m of an unsampled high-weight observation, which a sample understates when
# it misleads. Chosen by simulation. At 2, power with corner weights rises by .13, and the level
# with weights that grow exponentially in y by .02. Ablation: level for corner weights.
UNSAMPLED_WEIGHT_INFLATION = 3.0

# ---- The maximum (docs/formulas.md, "The default maximum") ----

# The scale penalty has this over the window's effective size k′. Chosen by simulation.
# Ablation: power for a narrow dip.
FINITE_SAMPLE_PENALTY = 24.0
# Scales the penalty of the permutation test, where slack wide windows stay in the maximum and
# would dominate it. Any value is valid.
PERMUTATION_PENALTY_FACTOR = 0.5
# The -z from which a cell is slack, if z takes both signs equally often. Chosen by simulation.
# Ablation: level for a flat curve at one small bandwidth.
SELECTION_THRESHOLD = 2.0
# The excess share of negative z at which that threshold falls to 0. Chosen by simulation.
# Ablation: power for dip A.
SELECTION_SIGN_IMBALANCE = 0.4
# The threshold is at least the log of the window's size over this. Chosen by simulation.
# Ablation: level for a rise that is flat at the end.
SELECTION_REFERENCE_COUNT = 60
# The level at which two distributions are matched: the constraints of a joint null with each other,
# and a series' mixture of Student distributions with a single one.
REFERENCE_LEVEL = 0.05

# ---- Controls (docs/formulas.md, "Controls") ----

# A window has one regressor for this many observations. More remove more bias, and add variance.
OBSERVATIONS_PER_REGRESSOR = 12
# The fewest functions of the controls in a window: a constant and the two indices.
MIN_CONTROL_FUNCTIONS = 3
# A spline in a control has n to this power knots: the optimal rate for a linear spline.
SPLINE_KNOT_POWER = 0.2
# Further knots for the link function, for x and for a refined control. Each is a single spline
# whose error affects every window.
EXTRA_FINE_KNOTS = 4
# The family-wise level that detects a feature, weights that depend on y, or a persistent x.
SCREENING_LEVEL = 0.05
# Products of controls, and y for a quantile, are clipped at this share in each tail.
FIRST_STAGE_TAIL_SHARE = 0.01
# A predicted scale is at least this share of its mean, which bounds a quantile's density weights.
MIN_RELATIVE_SCALE = 0.25
# The share of a window of k rows over which the median's check loss is smoothed, over k^(-1/3).
QUANTILE_SMOOTHING_FACTOR = 2.0
# Bands and turning points are withheld if additivity is rejected at this level. It is low because
# both are conservative, so an interaction that is hard to detect does them little harm.
ADDITIVITY_LEVEL = 0.01

# ---- Controls with adjustment="linear" (the same section) ----

# The fewest sampling units in a segment of f. With fewer, its line absorbs the units' errors: at 1,
# power falls from .61 to .38 where x is constant within clusters.
CONTROL_MIN_SEGMENT_UNITS = 5
# Segments grow by this factor until f is identified. A smaller one takes more fits.
CONTROL_SEGMENT_GROWTH_FACTOR = 2
# Mean absolute deviations beyond which a control adds no leverage. Chosen by simulation.
# Ablation: level for noise ∝ a lognormal control.
MALLOWS_CUTOFF = 5.0

# ---- Treatments (docs/shapes.md, "Treatment effects") ----

# The least share of the treatment's variance that x and the controls must leave. Below it, values
# of x are dropped or the comparison is refused, since it would rest on the errors of that fit.
MIN_OVERLAP = 0.1
# The parameters of a jump in Schwarz's criterion: one for its size, and two for its location.
# Without that search, a threshold for eligibility doubles the level.
JUMP_PARAMETER_COUNT = 3
# The fewest segments whose effects are averaged: a segment and its two neighbors. Ablation: level
# for few treated observations.
MIN_POOLED_SEGMENTS = 3

# ---- Series and panels (docs/dependence.md, "A series"). Chosen on the development half of
# benchmarks/real_series.py and on benchmarks/persistent.py ----

# The prior odds of each spectrum of short memory, against most others. Smaller odds cost power, and
# larger ones the level under long memory.
SHORT_MEMORY_ODDS = 6.0
# The same for a random walk, which many real series resemble.
RANDOM_WALK_ODDS = 20.0
# The prior odds of a step, a bump or a quadratic in the trend, times a window's share of the
# sample. Larger odds let more noise pass for a trend, and smaller ones hide more violations.
NONLINEAR_TREND_ODDS = 0.004
# A polynomial's odds fall with this power of its terms, since many can imitate persistent noise.
# Ablation: level for an AR(0.9) plus white noise.
TREND_ODDS_POWER = 4
# The model takes one transform for this many periods. With more, monthly data that are interpolated
# from annual ones are smoother than a random walk. With fewer, a dip cannot be told from noise.
PERIODS_PER_COSINE = 3
# It takes at least this many, if the series has them, to tell the spectra apart.
MIN_COSINE_COUNT = 32
# It takes at most this many, so that a long series' model describes only its slow variation.
MAX_COSINE_COUNT = 96
# The transforms in a band, over which a peak in the spectrum is sought.
SPECTRUM_BAND_SIZE = 8
# A band with this many times the power of the two before it is a season or a cycle. For white
# noise, that has a probability of 0.001. Ablation: level for a stochastic season.
SPECTRUM_PEAK_RATIO = 6.0

# ---- u_statistic (docs/side-information-method.md, "The default interval") ----

# The least ratio of the bootstrap-t quantile to Student's. A sample understates the length of its
# shorter tail. At 0, coverage with 40 clusters falls by .03; at 1, intervals are 5% longer.
MIN_QUANTILE_RATIO = 0.85
# The largest such ratio. Resamples that omit a single outlier have almost no variance, so that
# without it intervals are 17% longer at the same coverage.
MAX_QUANTILE_RATIO = 3.5
# A bootstrap quantile is read no nearer the median than this, where it is too small for a ratio.
MAX_TAIL_PROBABILITY = 0.25
# A bootstrap quantile is not read with fewer draws beyond it, where Monte Carlo error dominates.
MIN_TAIL_DRAWS = 10
# One pseudo-observation joins the bootstrap population, whose tail is usually too short. It lies
# beyond the most extreme unit by this many times the range of the outermost units. A larger value
# raises coverage under heavy tails, and lengthens the interval.
TAIL_EXTRAPOLATION_FACTOR = 2.0
# The spacings in that range. More give a steadier range, which says less about the extreme tail.
TAIL_SPACING_COUNT = 5
# The second-order term's draws are averaged in this many bins of ranks for each unit of the normal
# score |z|. More give less bias and more Monte Carlo error.
SECOND_ORDER_BINS_PER_SCORE = 3

# ==== Part 2: resolution, set by time and memory ====

# ---- Periods and the grid ----

# The longest gaps in time are truncated to this many empty periods for each observed one, since
# arrays span all periods.
MAX_EMPTY_PERIOD_RATIO = 10
# This many empty periods are cheap enough to keep, however few are observed.
EMPTY_PERIOD_ALLOWANCE = 10_000
# The most default bandwidths. Each visits every row about four times.
MAX_BANDWIDTH_COUNT = 11
# The smallest default windows hold at least this share of the sample, which bounds their number.
SMALLEST_WINDOW_SHARE = 1 / 256
# Those of an indicator hold at least this times log n observations. In fewer, not even a perfect
# split of its zeros and ones is significant, and they would be almost half of the cells.
INDICATOR_WINDOW_LOG_FACTOR = 4
# Their least share of all groups together, which bounds the memory of a test with many groups.
SMALLEST_SHARE_OF_ALL_GROUPS = 2**-14
# Their least share for an ordered instrument, each of whose windows has a hundred cells or more.
SMALLEST_INSTRUMENT_SHARE = 1 / 16
# The same for several covariates, whose windows are more numerous and cost more.
SMALLEST_BOX_SHARE = 1 / 64
# A user's bandwidth that needs more centers than this keeps only those near the data.
MAX_FULL_LATTICE_SIZE = 5000

# The thresholds of a test of dominance, which has only one window.
DOMINANCE_THRESHOLD_COUNT = 33
# A test of an instrument scans this many tails on each side of a control, which halve in size.
CONTROL_TAIL_COUNT = 3
# Within those tails, the outcome is cut at this many of the thresholds.
REGIONAL_THRESHOLD_COUNT = 3

# ---- Binning (docs/formulas.md, "How it is fast") ----

# The target number of x bins without clusters. The windows' cost is proportional to it.
X_BIN_COUNT = 4096
# Observations without clusters are binned above this size, from which binning halves the rows.
BINNING_THRESHOLD = 8192
# The target number of x bins with clusters. It is lower because each has a bin for every cluster.
CLUSTERED_X_BIN_COUNT = 1024
# Clusters of a binned sample are merged into this many, which bounds its degrees of freedom.
MERGED_CLUSTER_COUNT = 128
# Observations in one or more ways of clusters are binned above the product of the last two.
CLUSTERED_BINNING_THRESHOLD = 2**17
# The target number of x bins with multiway clusters. Each has a bin for every intersection.
MULTIWAY_X_BIN_COUNT = 256
# The ways are merged until they have at most this many intersections: 32 clusters each for two.
MULTIWAY_MAX_INTERSECTIONS = 1024
# With custom bandwidths or controls, a sample is binned only above this size.
GENERAL_BINNING_THRESHOLD = 2**17
# The fewest x bins in the user's smallest bandwidth, which bounds the error in a window's edges.
X_BINS_PER_BANDWIDTH = 16
# The fewest bins sought in the user's smallest window, since variance is estimated between bins.
MIN_BINS_PER_WINDOW = 32
# The most subbins in an x bin of independent observations, which bounds the bins of a discrete x.
MAX_RANDOM_SUBBINS = 256
# The x bins that are refined at each end, where a long tail would give one bin high leverage.
REFINED_TAIL_BIN_COUNT = 16
# The geometrically spaced cut points that refine them. Each adds a bin.
TAIL_CUT_POINT_COUNT = 64
# Binning saves no time for bandwidths so small that they need this many x bins.
MAX_X_BINS = 2**15
# Nor does it for bandwidths that need this many bins.
MAX_BINS = 2**19
# The most coarse bins of x in a binned Kendall window. They must fill one SIMD vector.
KENDALL_BINS_PER_WINDOW = 64
# About the ratio of the numbers of coarse bins in consecutive binnings. Each costs one sweep.
KENDALL_BINNING_RATIO = 4
# Coarse bins within which y is ranked for the permutation moments, in one sweep for all windows.
KENDALL_RANK_BIN_COUNT = 256

# ---- Tuples and weights ----

# The largest Σ nobs² over the windows that use the exact simplex sweep. Larger windows sample.
SIMPLEX_SWEEP_BUDGET = 2.5e8
# The same on the default grid, whose many windows would spend it on a negligible gain in variance.
DEFAULT_GRID_SWEEP_BUDGET = 2.5e7
# Sampled tuples of a simplex kernel, over all windows. Fewer add sampling variance.
SIMPLEX_SAMPLE_BUDGET = 6 * 10**7
# The run time of a sampled tuple over that of an enumerated one. It divides `max_tuples`.
SAMPLING_COST_RATIO = 20
# The most sampled tuples for each observation of a window. More would remove little variance.
MAX_TUPLES_PER_OBSERVATION = 100
# The most observations against which y is ranked, to find whether heavy weights lie on one side.
WEIGHT_RANK_REFERENCE_SIZE = 1024

# ---- Series and panels ----

# The bins of the rank of x in which a trend's functions are evaluated.
TREND_BIN_COUNT = 256
# The widths of a trend's steps and bumps, which fall by factors of √2 from half of the sample.
TREND_WIDTH_COUNT = 11
# The highest degree of a polynomial trend, which follows about three waves.
MAX_TREND_DEGREE = 16
# The most time blocks in which the slow cosines are evaluated.
MAX_COSINE_BLOCKS = 2048
# A longer series whose x does not follow time is treated as a panel, since each of its windows
# spans all periods.
MAX_UNORDERED_SERIES_LENGTH = 1024
# A panel's periods are merged into at most one time block for this many observations, since each
# window fits a spectrum over the blocks.
OBSERVATIONS_PER_TIME_BLOCK = 16
# That limit on the blocks is at least this, so that a short panel keeps its periods.
MIN_TIME_BLOCK_LIMIT = 128
# That limit on the blocks is at most this, which bounds the cost of a window.
MAX_TIME_BLOCK_LIMIT = 512
# The ratio of the lengths to which a window's span of blocks is padded with zeros. Each length
# costs one fit, and padding understates the slowest variation.
PANEL_SPAN_RATIO = 1.25

# ---- Multipliers and controls. Sharing a multiplier adds noise to the cells' correlations ----

# Independent observations share multipliers in at least this many blocks of x.
X_BLOCK_COUNT = 256
# Blocks are shortened so that each window has at least this many multipliers.
MIN_WINDOW_MULTIPLIERS = 4
# The multipliers that dependent units share. They are fewer because a wide window has a score for
# each of them.
DEPENDENT_MULTIPLIER_COUNT = 256
# The multipliers of a test with controls, whose score matrix is dense.
CONTROL_MULTIPLIER_COUNT = 512
# The most segments of f in the fit of the controls. Each adds two columns.
CONTROL_SEGMENT_COUNT = 128
# Simulated error vectors that measure the controls' estimation error. Each costs one solve.
SKETCH_VECTOR_COUNT = 256
# Below this leverage, the bootstrap omits the part of that error that enters through f, so that
# the score matrix stays sparse.
LOW_RANK_MAX_LEVERAGE = 0.05

# ---- The first stage and the windows' regressions ----

# Folds for cross-fitting. Each costs a user's learner one fit.
FOLD_COUNT = 5
# Blocks of consecutive periods in a fold. More blocks put more dependent neighbors in other folds.
TIME_BLOCKS_PER_FOLD = 4
# The ridge penalties that cross-validation compares. Each costs one solve for each fold.
RIDGE_PENALTY_COUNT = 5
# The smallest of them, in observations.
MIN_RIDGE_PENALTY = 0.1
# The ratio of consecutive penalties.
RIDGE_PENALTY_RATIO = 20.0
# The controls that get all their hinges and products without screening.
LEADING_CONTROL_COUNT = 6
# The controls whose products are candidates. Their number grows as the square of this.
MAX_INTERACTED_CONTROLS = 50
# The most features that screening adds.
MAX_SCREENED_FEATURES = 100
# The first stage's coefficients come from at least this times √n observations. With K features,
# that adds a share of about K over its square to a cell's variance.
FIRST_STAGE_SUBSAMPLE_FACTOR = 64
# The observations from which the indices' moments, and the quantiles of x and y, are taken.
FIRST_STAGE_SUMMARY_ROWS = 4096
# Alternating projections for several fixed effects in the first stage.
FIRST_STAGE_ABSORPTION_SWEEPS = 10
# The same in a window. Few suffice, since the indices hold the estimated effects.
WINDOW_ABSORPTION_SWEEPS = 2
# A learner gets a fixed effect as dummies if it has at most this many levels.
LEARNER_MAX_LEVELS = 64
# The controls that get finer splines, jumps and tensor products, if x is nonlinear in them.
REFINED_CONTROL_COUNT = 3
# The knots of those tensor products in each control.
TENSOR_KNOT_COUNT = 3
# The most jumps in one variable.
MAX_FIRST_STAGE_STEPS = 8
# The ratio of consecutive default bandwidths, where each window costs a regression.
CONDITIONAL_BANDWIDTH_RATIO = 2.0
# The target number of x bins with clusters, if each bin is compressed to about a dozen rows.
COMPRESSED_X_BIN_COUNT = 128
# The same with multiway clusters.
COMPRESSED_MULTIWAY_X_BIN_COUNT = 64

# ---- u_statistic ----

# By default, at most this many tuples are enumerated. More are sampled.
MAX_ENUMERATED_TUPLES = 6 * 10**7
# The default number of sampled tuples for each observation, at which sampling adds little variance.
SAMPLED_TUPLES_PER_OBSERVATION = 20
# That number is at least this, which costs about as much as the largest enumeration: a sampled
# tuple takes ten times as long as an enumerated one.
MIN_SAMPLE_BUDGET = 5e6
# That number is at most this, which bounds the time of a pass.
MAX_SAMPLE_BUDGET = 2e7
# With more kernels and constraints than this, the budgets shrink so that a pass costs the same.
FULL_BUDGET_TERM_COUNT = 4
# A budget never shrinks below this many tuples, which bounds the variance from sampling.
MIN_REDUCED_SAMPLE_BUDGET = 10**6
# Nor is it below this many for each observation, so that most observations occur in a tuple.
MIN_TUPLES_PER_OBSERVATION = 2
# Observations whose pairs give a named kernel's scale and the lower bound on its variance.
PAIR_SUBSAMPLE_SIZE = 200
# More units are merged at random, which preserves the variance and the skewness of their total.
MAX_RESAMPLED_UNITS = 2048
# The most tuples that each resample may solve over. Beyond it, the asymptotic distribution is used.
MAX_RESAMPLED_TUPLES = 200_000
# Monte Carlo draws from a weighted χ² distribution.
ASYMPTOTIC_DRAW_COUNT = 100_000
# Groups of units in the second-order term. Each costs a named kernel one sweep.
SECOND_ORDER_GROUP_COUNT = 128
# That term is skipped if the bound on its variance is at most this fraction of the estimate's. For
# a degenerate kernel that happens only when |Z| > 7.
NEGLIGIBLE_VARIANCE_FRACTION = 0.01
# Below this tilt, the profile's warm start rescales the last multipliers, since extrapolation may
# leave the domain. It saves passes, and changes a p-value only within the solver's tolerance.
PROFILE_RESCALING_TILT = -0.8
# The least divisor of that rescaling, which keeps the warm start finite.
PROFILE_MIN_RESCALING_DIVISOR = 0.1
