// The design matrix of a linear model: one thread computes one term of one row.
// The NumPy twin is gpumixgb.methods.linear.LinearTerms._design_on_cpu.

// A main term is a cell of the matrix, or, with a code of 0 or more, the indicator of that level.
// With `has_gaps`, a gap counts as 0.
__device__ static float main_term(const float* row, long long stride, const float* term, long long has_gaps) {
    float cell = row[(long long)term[0] * stride];
    if (has_gaps && cell != cell) cell = 0;
    return term[1] < 0 ? cell : cell == term[1];
}

__device__ static float cut_off(float value, float limit) {
    return value < -limit ? -limit : value > limit ? limit : value;
}

// `values` is the matrix, stored by column, with `stride` rows. `design` gets a line of n_rows for each term.
// Each term has six numbers in `table`: its kind, a column and a code, a second column and code, and a constant.
// The kinds are 0: one, 1: a main term, 2: a product of two, each cut off at the constant, and 3: a linear
// spline, whose knot is the constant.
extern "C" __global__ void design(const float* values, long long stride, const int* rows, long long n_rows,
                                  const float* table, long long n_terms, long long has_gaps, float* design) {
    const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i >= n_rows * n_terms) return;
    const float* term = table + 6 * (i / n_rows);
    const float* row = values + rows[i % n_rows];
    float result = term[0] == 0 ? 1 : main_term(row, stride, term + 1, has_gaps);
    if (term[0] == 2)
        result = cut_off(result, term[5]) * cut_off(main_term(row, stride, term + 3, has_gaps), term[5]);
    if (term[0] == 3) result = result < term[5] ? 0 : result - term[5];
    design[i] = result;
}
