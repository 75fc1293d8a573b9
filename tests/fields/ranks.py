"""One of two ranks, which each hold half of a radiance field: `python -m tests.fields.ranks FOLDER RANK`."""

import sys
from pathlib import Path

import torch

import mottle
from mottle import fields
from tests.fields.comparing import randomized

CAMERA = mottle.Camera.look_at((1.2, -3, 1.5), (1, 0, 0), width=16, height=12)


def small_field():
    encoder = randomized(fields.HashGrid(levels=3, coarsest=3, finest=9))
    torch.manual_seed(0)
    field = fields.RadianceField((1, 0, 0), 2, encoder, cells=10)
    field.density_network.layers()[1][0].data[0].abs_().mul_(3)
    return field


def main(folder, rank):
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), world_size=2, rank=rank)
    field = small_field()
    field.region[:] = (torch.arange(10) < 2)[:, None] == bool(rank)
    own = field.render(CAMERA, stop=False)
    torch.manual_seed(0)
    segment, _ = field(*(each.flatten(0, 1).float() for each in fields.rays_of(CAMERA)))
    fields.join_ranks(segment).color.square().sum().backward()
    results = {
        "own": own.color,
        "picture": fields.join_ranks(own).color,
        "gradient": field.encoder.table.grad,
    }
    torch.save(results, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
