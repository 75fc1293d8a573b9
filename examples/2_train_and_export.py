"""Trains briefly on the capture given as the argument. Writes the run to run/ and a small file to scene.spz."""

import sys

import mottle

capture = mottle.read_capture(sys.argv[1])
trainer = mottle.Trainer(capture, mottle.TrainSettings(steps=300, max_size=200, holdout=8))
for progress in trainer.run():
    if progress.step % 100 == 0:
        print(f"step {progress.step}: loss {progress.loss:.4f}, {len(progress.gaussians):,} Gaussians")

metrics = trainer.finish("run")
print(f"{metrics['psnr']:.2f} dB on held-out views")
print(mottle.export_scene(trainer.gaussians, "scene.spz", cameras=[view.camera for view in trainer.views]))
