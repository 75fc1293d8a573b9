"""Image quality: PSNR, SSIM and LPIPS, and the evaluation of a scene against photos."""
