"""Fits plain tensors to a picture with `mottle.render` and a PyTorch optimizer. Writes fitted.png."""

import imageio.v3 as imageio
import torch

import mottle

device = "cuda" if torch.cuda.is_available() else "cpu"
camera = mottle.Camera(torch.eye(4), fx=96, fy=96, cx=48, cy=48, width=96, height=96)
x, y = torch.meshgrid(2 * [torch.linspace(-1, 1, 96, device=device)], indexing="xy")
picture = torch.stack([(6 * x).sin(), (9 * x.hypot(y)).cos(), y], dim=-1) / 2 + 0.5

torch.manual_seed(0)
count = 400
gaussians = torch.nn.ParameterDict(
    {
        "means": torch.rand(count, 3) + torch.tensor([-0.5, -0.5, 0.7]),
        "log_scales": torch.full((count, 3), 0.04).log(),
        "rotations": torch.randn(count, 4),
        "opacity_logits": torch.zeros(count),
        "colors": torch.rand(count, 3),
    }
).to(device)

optimizer = torch.optim.Adam(gaussians.parameters(), lr=0.02)
for _ in range(200):
    image = mottle.render(gaussians, camera).color
    loss = (image - picture).abs().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"mean error {loss.item():.3f}")
imageio.imwrite("fitted.png", (255 * image.detach().clamp(0, 1)).byte().cpu().numpy())
