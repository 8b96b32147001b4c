// The loops over a frame that lies on the GPU: cutting chips, and finding the peaks of a screener's
// map. edgeship/engines/gpu/pictures.py and native_cuda.py fill in the structs.

using Byte = unsigned char;

constexpr int kThreads = 128, kRgb = 3;

__device__ __forceinline__ unsigned thread_number() { return blockIdx.x * kThreads + threadIdx.x; }

// RGB in packed rows. Beyond its edges all is black.
struct Picture {
  const Byte* pixels;
  int height, width;

  __device__ void add_pixel(int y, int x, int (&sums)[kRgb]) const {
    if (unsigned(y) >= unsigned(height) || unsigned(x) >= unsigned(width)) return;
    const Byte* const pixel = pixels + (static_cast<long long>(y) * width + x) * kRgb;
#pragma unroll
    for (int band = 0; band < kRgb; ++band) sums[band] += pixel[band];
  }
};

// As in cpp_ext/images.hpp. Only a square chip can be transposed.
struct alignas(16) Cut {
  int top, left, shrink, flips;
};

constexpr int kMirrorX = 1, kMirrorY = 2, kTranspose = 4;

struct Gather {
  Picture frame;
  const Cut* cuts;
  Byte* chips;
  int count, height, width;
  int pixel_bytes;  // 3, or 4 with a zero
};

// A thread gives so many pixels of one column, which spreads the cost of finding its place.
constexpr int kGatheredRows = 8;

extern "C" __global__ void gather(const Gather job) {
  const unsigned runs = (job.height + kGatheredRows - 1) / kGatheredRows;
  const unsigned run = thread_number() / job.width, chip = run / runs;
  if (chip >= unsigned(job.count)) return;
  const Cut cut = job.cuts[chip];
  const int first_row = (run - chip * runs) * kGatheredRows;
  const int column = thread_number() - run * job.width;

  int colours[kGatheredRows][kRgb] = {};
#pragma unroll
  for (int i = 0; i < kGatheredRows; ++i) {
    const int row = first_row + i;
    int y = cut.flips & kTranspose ? column : row, x = cut.flips & kTranspose ? row : column;
    if (cut.flips & kMirrorY) y = job.height - 1 - y;
    if (cut.flips & kMirrorX) x = job.width - 1 - x;
    y = cut.top + y * cut.shrink, x = cut.left + x * cut.shrink;
    job.frame.add_pixel(y, x, colours[i]);
    if (cut.shrink == 2) {
      for (int n = 1; n < 4; ++n) job.frame.add_pixel(y + n / 2, x + n % 2, colours[i]);
      for (int& band : colours[i]) band = (band + 2) / 4;
    }
  }
#pragma unroll
  for (int i = 0; i < kGatheredRows; ++i) {
    if (first_row + i >= job.height) return;
    const unsigned pixel = (chip * job.height + first_row + i) * job.width + column;
    const int (&colour)[kRgb] = colours[i];
    if (job.pixel_bytes == 4)
      reinterpret_cast<unsigned*>(job.chips)[pixel] = colour[0] | colour[1] << 8 | colour[2] << 16;
    else
      for (int band = 0; band < kRgb; ++band) job.chips[pixel * kRgb + band] = colour[band];
  }
}

// The host has the last word on each peak, since its sigmoid rounds in its own way. So scores are
// compared with this much to spare.
constexpr float kSlack = 1e-4f;
constexpr float kLeftOut = -1e30f;  // as a logit

__device__ __forceinline__ float sigmoid(float logit) { return 1 / (1 + expf(-logit)); }

struct Sift {
  Picture frame;
  const float* logits;  // of one piece of the map
  float* map;
  const int* limits;  // the most contrast that water has, for each brightness; or none
  int first_row, first_column, rows, columns, channels;  // of the piece
  int map_columns, window_px, stride_px, data_px;
  float threshold;

  // Whether anything lies in the square that starts at the window's centre.
  __device__ bool has_data(int top, int left) const {
    int sums[kRgb] = {};
    for (int y = 0; y < data_px; ++y)
      for (int x = 0; x < data_px; ++x)
        frame.add_pixel(top + window_px / 2 + y, left + window_px / 2 + x, sums);
    return sums[0] || sums[1] || sums[2];
  }

  // As in cpp_ext/features.hpp.
  __device__ bool has_features(int top, int left) const {
    const int cells = window_px / stride_px, rim = max(1, 3 * cells / 10);
    for (int y = top + rim * stride_px; y < top + (cells - rim) * stride_px; y += stride_px)
      for (int x = left + rim * stride_px; x < left + (cells - rim) * stride_px; x += stride_px) {
        int own[kRgb] = {}, down[kRgb] = {}, across[kRgb] = {}, contrast = 0;
        add_cell(y, x, own);
        for (int side = -stride_px; side <= stride_px; side += 2 * stride_px)
          add_cell(y + side, x, down), add_cell(y, x + side, across);
        for (int c = 0; c < kRgb; ++c)
          contrast = max(contrast, max(abs(2 * own[c] - down[c]), abs(2 * own[c] - across[c])));
        const int samples = stride_px * stride_px / 2;
        if (contrast > limits[(own[0] + own[1] + own[2]) / (kRgb * samples)]) return true;
      }
    return false;
  }

  __device__ void add_cell(int top, int left, int (&sums)[kRgb]) const {
    for (int y = 1; y < stride_px; y += 2)
      for (int x = 0; x < stride_px; ++x) frame.add_pixel(top + y, left + x, sums);
  }
};

// Puts a piece into the map, less the windows that score too low or show nothing. A thread takes
// one.
extern "C" __global__ void sift(const Sift job) {
  const int window = thread_number();
  if (window >= job.rows * job.columns) return;
  const int row = job.first_row + window / job.columns;
  const int column = job.first_column + window % job.columns;
  const int top = row * job.stride_px, left = column * job.stride_px;
  const float logit = job.logits[window * job.channels];
  const bool is_kept = sigmoid(logit) >= job.threshold - kSlack && job.has_data(top, left) &&
                       (!job.limits || job.has_features(top, left));
  job.map[row * job.map_columns + column] = is_kept ? logit : kLeftOut;
}

struct Peak {
  int column, row;
  float logits[3][3];  // its own in the middle
};

struct FindPeaks {
  const float* map;
  Peak* peaks;  // room for every window
  int* count;
  int rows, columns;
};

// Lists, in no order, the windows that no neighbour clearly beats. A thread takes one.
extern "C" __global__ void find_peaks(const FindPeaks job) {
  const int window = thread_number();
  if (window >= job.rows * job.columns || job.map[window] == kLeftOut) return;
  Peak peak{window % job.columns, window / job.columns, {}};
  float highest = kLeftOut;
#pragma unroll
  for (int i = 0; i < 9; ++i) {
    const int row = peak.row + i / 3 - 1, column = peak.column + i % 3 - 1;
    const bool is_on_map = row >= 0 && row < job.rows && column >= 0 && column < job.columns;
    const float logit = is_on_map ? job.map[row * job.columns + column] : kLeftOut;
    peak.logits[i / 3][i % 3] = logit, highest = fmaxf(highest, logit);
  }
  if (sigmoid(peak.logits[1][1]) >= sigmoid(highest) - kSlack)
    job.peaks[atomicAdd(job.count, 1)] = peak;
}
