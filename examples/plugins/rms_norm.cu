// y = x / sqrt(mean(x^2) + epsilon) * weight along the last axis, with a warp for each row.
//
// tenon: operator com.example.RmsNorm
// tenon: input T x[rows..., n]
// tenon: input T weight[n]
// tenon: attribute float epsilon = 1e-6
// tenon: output T y[rows..., n]
// tenon: launch rms_norm<<<rows, 32>>>(x, weight, y, n, epsilon)

template <class T>
__global__ void rms_norm(const T* x, const T* weight, T* y, int64_t n, float epsilon) {
  x += blockIdx.x * n, y += blockIdx.x * n;
  float sum = 0;
  for (int64_t i = threadIdx.x; i < n; i += 32) sum += x[i] * x[i];
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
  const float scale = rsqrtf(sum / n + epsilon);
  for (int64_t i = threadIdx.x; i < n; i += 32) y[i] = x[i] * scale * weight[i];
}
