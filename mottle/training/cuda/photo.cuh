// A photo as the loss reads it. training/step.py describes the layers.

struct Pixels {
  const unsigned char *color, *alpha, *keep;  // the last two may be null
};

struct Wanted {
  Pixels pixels;
  float background_change[4];  // the step's background minus the one that `color` is over
};
