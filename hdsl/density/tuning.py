"""The numbers that decide what is searched and how `native` samples, each with its reason.

Those under "Searching" decide what can be found. The others change speed, and never the posterior.
"""

# Searching: when
NEAR = 12.0  # sds from the mode, within which any sampler finds the mass for itself
STRAY = 0.003  # of a line's mass beyond that; less would not show in 1,000 effective draws
CONFLICT = 4.0  # log density that a prior and the data cost one another: about 3 sds, where a scale may take the blame
SCALE_CONFLICT = 12.0  # the same on a log or logit axis, where being small beside a wide prior costs some too
SCANNED = 40  # coordinates at most, so that a scan costs far less than sampling

# Searching: how widely
SEARCHED = 12  # coordinates at most; beyond that, moves with no gradient mix too slowly
SEPARABLE = 4  # levels, above which their modes are too many in combination, and each is scanned alone
WORK = 2e6  # array elements in one move of all particles, which takes a few milliseconds
FEWEST_PARTICLES, MOST_PARTICLES = 150, 2000  # a mode with 1% of the mass then holds one or more
THRESHOLDS = 200  # gaps between compared values that each get particles of their own
KEPT = 0.5  # the effective share of the particles after each rise in temperature; the usual choice
UNCOVERED = 3.0  # log weight above the median, at which a particle would reject some 20 proposals in a row
CANDIDATES = 6  # modes of the few unknowns, from each of which the whole of a larger model is fitted
PARTITIONS = 3  # of a mixture's data, from each of which its unknowns are fitted
RESTARTS = 2  # mirrored pairs of dispersed starts, for modes in which the effects differ too

COSTLY = 20_000  # array elements in one density, from which a search counts its evaluations and not its NumPy calls
ROUGH_HEIGHT = 0.05  # the error in log density, from single precision, that the first part of such a search may have

# Searching: what counts as a mode
NEGLIGIBLE = 9.0  # log mass below the best mode's: one part in 8,000
VALLEY = 2.0  # in log density; chains cross a shallower dip by themselves
PLATEAU = 30.0  # times as wide as a peak, and as far from it; no one step size suits both

# Finding the mode
FEW = 8  # unknown values, up to which a Hessian by differences is cheap, and an independence proposal can fit
STARTS = 16  # climbs, half of them from the priors; in one batch they cost little more than one
SETTLED = 0.05  # a gain in the variational bound over five steps, too small to move a starting point
PINNED = 0.02  # a typical sd below this suggests that the data pin some sums of the unknowns
RIDGE = 1e-3  # a curvature this far below that along the axes is more than warm-up can learn
DENSE = 3e7  # array elements that a dense Hessian may cost

# Mixture proposals
DEGREES = 6.0  # of each t component: heavy enough for an exponential tail, and close to Normal in the middle
WIDE_SHARE, WIDENING = 0.12, 3.5  # a defensive copy of the mixture, which keeps the weights bounded (Hesterberg, 1995)

# Independence Metropolis
GOOD, POOR = 0.75, 0.15  # the weights' effective share at which adapting stops, and below which gradients are quicker
HEAVY_TAIL = 0.5  # the Pareto shape from which the weights have no variance
LONGEST_STAY = 150  # rejections in a row, which even a poor proposal that covers the posterior almost never gives

# Walkers
CALL_COST = 1000  # a NumPy call takes about as long as computing this many elements, so small models get many walkers
MAX_WALKERS = 32  # each needs its own warm-up
WHITE_WALKERS = 64  # their warm-up is short
ENSEMBLE_WALKERS = 96  # these start at a search's particles, and need none
LINGERING = 0.15  # the autocorrelation that thinning aims for, since a move costs less than diagnosing a draw

# Hamiltonian Monte Carlo
WARMUP = 120  # iterations; walkers pool their draws, so this is worth far more to each than to a lone chain
WHITE_WARMUP, WHITE_WINDOWS = 15, (0.6, 0.4)  # for a whitened posterior, which leaves little to learn
VAST = 10_000  # levels, from which the draws of an effect's noise are most of a fit's memory
THINNED = 1000  # values, from which a slow chain's second transition costs less than holding and diagnosing a draw
WINDOWS = (0.1, 0.15, 0.2, 0.3, 0.25)  # shares of the warm-up, growing as Stan's do; the last tunes only the step size
ACCEPTANCE = (0.88, 0.95, 0.98)  # aimed for at first and in each retry; above the usual 0.8, to avoid divergences
DIVERGENCE = 1000.0  # an error in energy, as in Stan
MAX_STEP_SIZE = 0.8  # so that a quarter turn takes two leapfrog steps
STIFF, REFINEMENT = 12.0, 5  # an error in energy that is never accepted, and how much shorter the steps then are
MAX_LEAPFROGS = 256  # bounds the time that an unsuitable posterior can waste
LONG = 1000  # rows and levels, from which single precision repays a separate pass for the density
ROUGHNESS = 0.01  # the most error in such a gradient, in posterior sds; it leaves the acceptance rate as it was
LOPSIDED = 6.0  # one side of a level's line this many times as long as the other is a plateau that ends in a cliff

# Whitening a latent field
FIXED_BLOCK = 1000  # coefficients with known priors, up to which they are whitened together
DENSE_BLOCK = 300  # levels, up to which an effect's correlations are computed; beyond it they cost more than the rows
BASIS_BLOCK = 3000  # the same where the rows read it through a dense matrix, which costs as much
HEAVY = 5  # times as many rows as the typical column of a wide design has, from which a column counts as a predictor
SHORT = 40  # elements in a typical series, up to which each gets exact, dense axes of its own
BANDED = 8  # neighbours on each side, up to which a serial prior is a chain, and is eliminated by halves
FAINT = 0.005  # a part of an axis, in conditional sds, that is dropped to keep the basis of a serial prior sparse
FOLLOWED = 20  # coefficients, up to which a serial block's response to each follows the hyperparameters
FADE = 0.05  # of a serial prior's fitted variance, below which the transport takes its axes to be exact
KINDS = 8  # of step, such as gaps of different lengths, whose precision is followed separately
SUMMED = 60  # levels, up to which an effect under sum=0 is whitened; its design is dense
NEWTON_STEPS = 30  # a log-concave field takes about five
STEADY = 0.03  # a move of the predictors, in the sds of single rows, that leaves their curvature as it was
NUDGES = 0.1, 1.5  # on the log scale, the least and most that a scale is moved to see how the approximation follows
DRIVERS = 24  # other hyperparameters, at most, that it is made to follow; each costs a refit
SLIGHT = 0.3  # over a whole block, in sds or in log variance: a dependence that is not worth its arithmetic
ROUNDS = 4  # of fitting the hyperparameters; one is nearly always enough
CLIMBED, CLIMBS = 12, 25  # hyperparameters and steps, at most, in a climb of their marginal posterior
SCORED = 24  # mirrored pairs of noise, which give that posterior's slope to about a third of an sd
CLOSE = 0.5  # the squared distance from its top, in sds, at which the climb ends
BENT = 1.6  # the ratio of a profile's longest to its shortest sd, from which a new axis repays its arithmetic
