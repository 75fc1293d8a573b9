// A photo as the loss reads it. training/problem.py describes the layers.

struct Pixels {
  const unsigned char *color, *alpha, *keep;  // the last two may be null
};

struct Wanted {
  Pixels pixels;
  float background_change[3];  // the step's background minus the one that `color` is over
  float ssim_weight;           // the rest of the loss is L1
};
