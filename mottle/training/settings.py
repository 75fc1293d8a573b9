"""What a user can choose about training. Each field is also a flag of `mottle train`. Imports no torch."""

from dataclasses import asdict, dataclass, fields
from typing import Literal, get_args

from mottle.errors import InputError
from mottle.training.config import combinations
from mottle.training.config.overrides import LearningRates, LossWeights
from mottle.training.config.values import normalize_fields

MOST_STEPS = 10_000_000  # the schedule has a row for each
MOST_BATCH = 32  # densification may come every 50 steps, and ends a batch
MOST_BLOCKS = 1_024

Appearance = Literal["harmonics", "neural", "compensated"]
Background = Literal["black", "white"]
Density = Literal["guided", "mcmc", "steepest", "classic"]
DepthKind = Literal["auto", "absolute", "scaled", "inverse"]
Model = Literal["splats", "anchors"]
Motion = Literal["auto", "none", "linear", "polynomial", "fourier"]
Optimizer = Literal["adam", "lm"]
LmOnly = Literal["all", "appearance", "colors"]
LmLoss = Literal["auto", "l1-ssim", "l2"]
Preset = Literal["fast", "balanced", "quality"]
Light = Literal["auto", "fixed", "camera"]
Masks = Literal["auto", "inverted", "none"]
Automatic = Literal["auto", "off"]
Switch = Literal["auto", "on", "off"]


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """How to train. Limits left out are chosen for the device and the capture, and printed."""

    preset: Preset = "balanced"
    """How much time to spend. It sets --steps, --max-gaussians and --max-size, scaled to the capture and the device."""
    steps: int | None = None
    """Optimisation steps, one photo each."""
    max_gaussians: int | None = None
    """The most Gaussians that the scene may have. A long clip may have so many in any time window of 64 frames."""
    max_size: int | None = None
    """Shrink photos to this longest side."""
    holdout: int | None = None
    """Score on every K-th view, and train on the rest. They count by name, from the first."""
    background: Background = "black"
    """The colour behind the scene. It also goes behind photos with transparency."""
    sh_degree: int = 3
    """How much colour may change with the viewing direction, from 0 (not at all) to 3."""
    model: Model = "splats"
    """Anchors hold features that a network decodes into Gaussians, in a third of the numbers."""
    appearance: Appearance = "harmonics"
    """A small network can decode the splatted picture: neural has it in place of the higher harmonics, and
    compensated beside them, to make up for hard pruning."""
    views: int | None = None
    """Train on only so many well-spread photos, such as 3 or 9, initialised from them alone and with regularisers."""
    few_photos: Automatic = "auto"
    """Train a capture of up to eight photos as --views does."""
    surface: bool = False
    """Train flat Gaussians, for `mottle mesh`. They lie on the surfaces, and it is slower."""
    surfels: bool = False
    """With --surface, draw them as the discs of 2DGS in the middle of the run."""
    depths: str | None = None
    """A folder of depth maps, named like the photos, that the scene should agree with. The word capture takes
    those that the capture names, and model predicts them."""
    depth_model: str = "depth-anything/Depth-Anything-V2-Small-hf"
    """That model's name on Hugging Face, or its folder."""
    depth_kind: DepthKind = "auto"
    """What they hold: depth in the capture's units, depth in any unit, or inverse depth. Auto finds the last two."""
    depth_weight: float = 1.0
    """How much the depth maps count against the photos. Lower it for rough ones."""
    density: Density = "guided"
    """How Gaussians are added and removed: Mottle's own way, or as in one of three papers."""
    batch: int = 1
    """Photos whose gradients Adam averages in one update. Steps still count photos."""
    optimizer: Optimizer = "adam"
    """With lm, Levenberg-Marquardt takes the last tenth of the steps, or all of them with --start-from."""
    lm_only: LmOnly = "all"
    """What Levenberg-Marquardt may change. Appearance is colours and opacities."""
    lm_loss: LmLoss = "auto"
    """What it minimises. Auto is l2 for colours alone, and otherwise l1-ssim, as for Adam."""
    lm_memory: float = 1.0
    """GiB for its cache of views. Those that fit are solved together, and more at once make better steps."""
    lm_pixels: float = 1.0
    """The share of each photo that it solves for, drawn at random."""
    dynamic: bool = False
    """Take a video or a series of photos as a moving scene. Captures that record time need no flag."""
    motion: Motion = "auto"
    """How Gaussians move in a moving scene. Auto is linear for a rig of cameras, and fourier for one."""
    light: Light = "auto"
    """Camera is for a torch beside the lens. Auto follows the capture's point lights, if it has any."""
    masks: Masks = "auto"
    """How to read the capture's masks. Auto ignores what is black in them, and inverted what is white."""
    exposure: Switch = "auto"
    """Learn each photo's exposure and white balance. Auto is on if the photos clearly differ."""
    refine_poses: Switch = "auto"
    """Learn a correction to each camera's pose. Auto is on for up to 100 photos without transparency."""
    refine_focal: Switch = "auto"
    """Learn a correction to each lens's focal length. Auto is on if it was estimated from up to eight photos."""
    sky: Automatic = "auto"
    """Learn the sky apart, and save it as a far shell of Gaussians. Auto does so if the photos show one."""
    dropout: Automatic = "auto"
    """Leave out some Gaussians in each step, against overfitting. Auto does so if few photos see each point."""
    ignore_transients: Switch = "auto"
    """Discount passers-by and other things that only some photos show. Auto does so if it finds many."""
    appearance_grid: Switch = "auto"
    """Learn a bilateral grid for each photo, and vignetting. Auto does so for up to 100 uneven photos with sky."""
    antialiased: bool = False
    """Train with the filters of Mip-Splatting, for viewing from much nearer or farther than the photos."""
    full_precision: bool = False
    """On a GPU, blend in float32 instead of mixed precision, which takes longer."""
    blocks: int = 1
    """Keep only 2/N of a static scene on the device, and page the rest. A scene that does not fit is paged anyway."""
    photo_memory: float | None = None
    """GiB of the device's memory for photos; the rest stream from disk. By default 40 percent of what is free."""
    checkpoint_seconds: float = 60
    """Time between checkpoints."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    seed: int = 0
    """Seeds the order of views and every other random choice."""
    learning_rates: LearningRates = LearningRates()
    loss_weights: LossWeights = LossWeights()

    def __post_init__(self) -> None:
        normalize_fields(self)

    @property
    def has_hooks(self) -> bool:
        """Whether a flag is set that takes the step through autograd."""
        return (
            self.surface
            or self.depths is not None
            or self.appearance != "harmonics"
            or self.model != "splats"
        )

    def features(self, ranks: int = 1) -> set[str]:
        """Those that are switched on, by their names in combinations.py."""
        given = {
            combinations.GPUS: ranks > 1,
            combinations.LM: self.optimizer == "lm",
            combinations.BLOCKS: self.blocks > 1,
            combinations.BATCH: self.batch > 1,
            combinations.SURFACE: self.surface,
            combinations.SURFELS: self.surfels,
            combinations.DEPTHS: self.depths is not None,
            combinations.APPEARANCE: self.appearance != "harmonics",
            combinations.ANCHORS: self.model == "anchors",
            combinations.VIEWS: self.views is not None,
        }
        return {feature for feature, is_given in given.items() if is_given}

    def check(self) -> None:
        """Raise for a value that cannot be used."""
        for name, least in (
            ("steps", 0),
            ("max_gaussians", 1),
            ("max_size", 1),
            ("holdout", 2),
            ("seed", 0),
            ("batch", 1),
            ("views", 2),
        ):
            require_at_least(name, getattr(self, name), least)
        if self.batch > MOST_BATCH:
            raise InputError(f"--batch {self.batch} is too large; use at most {MOST_BATCH}.")
        if not 1 <= self.blocks <= MOST_BLOCKS:
            raise InputError(f"--blocks {self.blocks} is out of range; use 1 to {MOST_BLOCKS:,}.")
        combinations.refuse_clashes(self.features())
        if self.appearance == "neural" and self.sh_degree != TrainSettings.sh_degree:
            raise InputError("--appearance neural sets the SH degree. Leave it out, or pass compensated.")
        if self.model == "anchors" and self.sh_degree != TrainSettings.sh_degree:
            raise InputError("--model anchors decodes harmonics of degree 3. Leave out --sh-degree.")
        if self.appearance == "compensated" and self.sh_degree == 0:
            raise InputError("--appearance compensated reads the first degree. Give --sh-degree 1 or more.")
        if self.seed >= 2**63:
            raise InputError(f"--seed {self.seed} is too large; use one below 2^63.")
        if self.sh_degree not in range(4):
            raise InputError(f"--sh-degree {self.sh_degree} is not supported; use 0, 1, 2 or 3.")
        for name in ("photo_memory", "checkpoint_seconds", "lm_memory", "depth_weight"):
            if not 0 <= (getattr(self, name) or 0) < 1e9:
                raise InputError(
                    f"{_flag(name)} {getattr(self, name)} is not usable; give a number from 0 up."
                )
        for name, kind in (
            ("preset", Preset),
            ("background", Background),
            ("model", Model),
            ("appearance", Appearance),
            ("depth_kind", DepthKind),
            ("density", Density),
            ("optimizer", Optimizer),
            ("lm_only", LmOnly),
            ("lm_loss", LmLoss),
            ("motion", Motion),
            ("light", Light),
            ("masks", Masks),
            ("exposure", Switch),
            ("refine_poses", Switch),
            ("refine_focal", Switch),
            ("ignore_transients", Switch),
            ("appearance_grid", Switch),
            ("sky", Automatic),
            ("dropout", Automatic),
            ("few_photos", Automatic),
        ):
            if getattr(self, name) not in get_args(kind):
                raise InputError(
                    f"{_flag(name)} {getattr(self, name)} is not known; use {' or '.join(get_args(kind))}."
                )
        for group in ("learning_rates", "loss_weights"):
            for name, value in asdict(getattr(self, group)).items():
                most = 1 if name == "ssim" else 1e9
                if not 0 <= (value or 0) <= most:
                    limit = "to 1" if most == 1 else "up"
                    raise InputError(
                        f"{_flag(f'{group}.{name}')} {value} is not usable; give a number from 0 {limit}."
                    )
        if (self.steps or 0) > MOST_STEPS:
            raise InputError(f"--steps {self.steps} is too large; use at most {MOST_STEPS:,}.")
        if not 0 < self.lm_pixels <= 1:
            raise InputError(f"--lm-pixels {self.lm_pixels} is not a share; give one above 0 and up to 1.")
        for name in ("refine_focal", "appearance_grid") if self.optimizer == "lm" else ():
            if getattr(self, name) == "on":
                raise InputError(
                    f"{_flag(name)} on changes the picture in a way that the Jacobian of --optimizer lm lacks. "
                    "Leave out one of them."
                )
        if self.surfels and not self.surface:
            raise InputError("--surfels is a way to train a surface. Add --surface, or leave it out.")
        for name in ("depth_kind", "depth_weight") if self.depths is None else ():
            if getattr(self, name) != getattr(TrainSettings, name):
                raise InputError(
                    f"{_flag(name)} has no effect without depth maps. Add --depths, or leave it out."
                )
        if self.depths == "model" and self.depth_kind != "auto":
            raise InputError("A depth model says itself what its maps hold. Leave out --depth-kind.")
        if self.depths not in (None, "model") and self.depth_model != TrainSettings.depth_model:
            raise InputError(
                "--depth-model has no effect on given maps. Leave it out, or pass --depths model."
            )
        for field in fields(self) if self.optimizer == "adam" else ():
            if field.name.startswith("lm_") and getattr(self, field.name) != field.default:
                raise InputError(
                    f"{_flag(field.name)} has no effect on Adam. Add --optimizer lm, or leave it out."
                )


def require_at_least(name: str, value: int | None, least: int) -> None:
    if value is not None and value < least:
        raise InputError(f"{_flag(name)} {value} is too small; use {least} or more.")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
