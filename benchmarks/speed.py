"""Time weatherbench against its peers and against lower bounds, in one run and on the same cores.

    python -m benchmarks.speed [SECTION ...] --imgaug-python PATH

Run it on an idle machine. Command times include start-up, but not the compilation of numba kernels.
"""

from importlib import import_module

from benchmarks.arguments import DETECTOR, IMGAUG_SCRIPT, KITTI, VOC, build_parser, open_inputs

REQUIRED_OPTIONS_BY_SECTION = {
    "kitti": (KITTI, DETECTOR, IMGAUG_SCRIPT),
    "effects": (KITTI, IMGAUG_SCRIPT),
    "camera": (KITTI, IMGAUG_SCRIPT),
    "augmentation": (VOC,),
    "restorers": (KITTI,),
    "predict": (KITTI,),
    "voc": (VOC,),
    "sources": (KITTI, VOC),
    "scoring": (),
    "scaling": (KITTI, DETECTOR),
    "commands": (KITTI, DETECTOR),
}


def main() -> None:
    section_names = ", ".join(REQUIRED_OPTIONS_BY_SECTION)
    parser = build_parser(__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=section_names)
    arguments = parser.parse_args()
    sections = arguments.sections or list(REQUIRED_OPTIONS_BY_SECTION)
    required_options = []
    for section in sections:
        if section not in REQUIRED_OPTIONS_BY_SECTION:
            parser.error(f"SECTION must be one of {section_names}, got {section!r}.")
        required_options.extend(REQUIRED_OPTIONS_BY_SECTION[section])
    with open_inputs(arguments, required_options) as inputs:
        for section in sections:
            print(f"\n## {section}")
            import_module(f"benchmarks.sections.{section}").run_section(inputs)


if __name__ == "__main__":
    main()
