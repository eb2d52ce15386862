"""A plug-in effect whose result depends on the order of the channels."""

SPEC = "tests.integrations.tinted_effect:add_red"


def add_red(image, severity, seed):
    image[..., 0] = 255
    return image
