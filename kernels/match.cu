// Predictive mean matching: one thread finds one recipient's donor.
// The NumPy twin is gpumixgb.methods.matching._nearest_on_cpu.

// The first position in [low, high) whose key is not below `key`, or, with `past`, is above it.
__device__ static long long search(const double* keys, long long low, long long high, double key, bool past) {
    while (low < high) {
        const long long middle = low + (high - low) / 2;
        if (keys[middle] < key || (past && keys[middle] == key)) low = middle + 1;
        else high = middle;
    }
    return low;
}

// Writes to `picks` the position of one of the k donors nearest to each recipient.
// `donors` is sorted, 1 <= k <= n_donors, and `uniforms` holds one draw from [0, 1] for each recipient.
extern "C" __global__ void match(const double* donors, long long n_donors, const double* recipients,
                                 const double* uniforms, long long n_recipients, long long k, long long* picks) {
    const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i >= n_recipients) return;
    const double key = recipients[i];

    // The draw's whole part chooses a rank among the k nearest, and its fraction breaks ties.
    const double draw = uniforms[i] * k;
    const long long rank = draw < k ? (long long)draw : k - 1;
    const double fraction = draw - rank;

    // Walk outward until the donor of that rank has been passed. Donors in [left, right) are passed.
    const long long split = search(donors, 0, n_donors, key, false);
    long long left = split, right = split;
    double below = 0, above = 0, distance = 0;
    for (long long step = 0; step <= rank; ++step) {
        if (right == n_donors || (left > 0 && key - donors[left - 1] <= donors[right] - key))
            distance = key - donors[--left];
        else
            distance = donors[right++] - key;
    }

    // Every donor at that distance is as near. They form at most one run on each side.
    if (left > 0 && key - donors[left - 1] == distance) --left;
    if (right < n_donors && donors[right] - key == distance) ++right;
    long long left_start = 0, left_count = 0, right_start = 0, right_count = 0;
    if (left < split && key - (below = donors[left]) == distance) {
        left_start = left > 0 && donors[left - 1] == below ? search(donors, 0, left, below, false) : left;
        left_count = search(donors, left, split, below, true) - left_start;
    }
    if (right > split && (above = donors[right - 1]) - key == distance) {
        right_start = search(donors, split, right, above, false);
        const bool longer = right < n_donors && donors[right] == above;
        right_count = (longer ? search(donors, right, n_donors, above, true) : right) - right_start;
    }
    const long long tied = left_count + right_count;
    long long place = (long long)(fraction * tied);
    if (place >= tied) place = tied - 1;
    picks[i] = place < left_count ? left_start + place : right_start + place - left_count;
}
