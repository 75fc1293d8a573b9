"""The numbers that define the image. Every back end takes them from here."""

DILATION = 0.3  # px^2 added to both axes of a splat, so that none falls between pixel centres
# An antialiased scene takes its own `Gaussians.filter_variance` instead.
MIN_ALPHA = 1 / 255  # a splat fainter than one step of 8-bit colour leaves a pixel alone
MAX_ALPHA = 0.99  # keeps 1 - alpha, by which the backward pass divides, away from zero
MIN_TRANSMITTANCE = 1e-4  # a pixel takes no more splats once less light than this is left
JACOBIAN_MARGIN = 0.15  # perspective is linearised at most this share of the image size outside the image
MIN_QUATERNION_NORM2 = 1e-16  # a shorter quaternion has no direction, and its Gaussian is not drawn
MEDIAN_TRANSMITTANCE = 0.5  # the median depth is where a pixel's light falls to this
MIN_INVERSE_DEPTH = 0.25  # a Gaussian's plane is followed no deeper than its centre's depth over this
# An orthographic camera follows it no nearer than that depth times this.
SURFEL_FLOOR = 0.5  # px^2; a surfel covers at least a round splat of this variance, so that it shows edge-on
