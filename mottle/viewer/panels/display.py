"""Who draws the scene, and what of it."""

import threading
from dataclasses import replace

import viser

from mottle.relighting.materials import has_materials
from mottle.scene.harmonics import MAX_DEGREE
from mottle.viewer.panels.inputs import bounded, bounded_vector
from mottle.viewer.pictures import Layer
from mottle.viewer.render_thread import RenderThread
from mottle.viewer.state import ViewerState

EXACT, BROWSER = "Exact", "Browser"
LAYERS: dict[str, Layer] = {
    "Colour": "color",
    "Depth": "depth",
    "Median depth": "median-depth",
    "Normals": "normal",
    "Alpha": "alpha",
}
MATERIAL_LAYERS: dict[str, Layer] = {"Albedo": "albedo", "Roughness": "roughness"}
SPLAT_SCALES = (0.05, 1.5)


def add_display_panel(server: viser.ViserServer, state: ViewerState, render_thread: RenderThread) -> None:
    gui, settings = server.gui, state.settings
    mode = gui.add_dropdown(
        "Mode",
        (EXACT, BROWSER),
        initial_value=EXACT if settings.exact else BROWSER,
        hint="Exact: Mottle draws every frame. Browser: a quick preview with no view-dependent colour.",
    )
    layers = LAYERS | MATERIAL_LAYERS if has_materials(state.scene.whole) else LAYERS
    layer = gui.add_dropdown("Show", tuple(layers), hint="All but colour are always drawn by Mottle.")
    degree = gui.add_slider(
        "SH degree",
        0,
        MAX_DEGREE,
        1,
        MAX_DEGREE,
        hint="At most. Applies to exact frames, screenshots and exports.",
    )
    scale = gui.add_slider("Splat scale", *SPLAT_SCALES, 0.05, 1.0)
    red, green, blue = (round(255 * value) for value in settings.style.background or (0, 0, 0))
    background = gui.add_rgb("Background", (red, green, blue))
    adaptive = gui.add_checkbox("Adapt resolution", True, hint="Draw fewer pixels while moving, if need be.")
    lock = threading.Lock()

    def apply(_: viser.GuiEvent) -> None:
        with lock:
            red, green, blue = (value / 255 for value in bounded_vector(background.value, 0, 255))
            style = replace(
                state.settings.style,
                layer=layers.get(layer.value, "color"),
                sh_degree=int(bounded(degree.value, 0, MAX_DEGREE)),
                background=(red, green, blue),
            )
            state.change_settings(exact=mode.value == EXACT, style=style, adaptive=adaptive.value)
            state.scale_splats(bounded(scale.value, *SPLAT_SCALES))

    for control in (mode, layer, degree, scale, background, adaptive):
        control.on_update(apply)

    @gui.add_button("Reset view").on_click
    def _(event: viser.GuiEvent) -> None:
        if event.client is not None:
            render_thread.reset_view(event.client)
