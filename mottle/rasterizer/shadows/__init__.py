"""The shadow pass: how much of a light reaches given points, through the planar splats that the light sees."""
