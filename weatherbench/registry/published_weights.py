"""The weight files that restorers' authors keep in their repositories. None is part of this package."""

from typing import NamedTuple
from urllib.parse import quote

RAW_CONTENT_URL = "https://raw.githubusercontent.com"


class PublishedFile(NamedTuple):
    """One set of weights."""

    path: str  # in the repository
    trained_on: str
    sha256: str  # of the file
    weights_sha256: str  # of the loaded network, by `hash_weights`, which also identifies a copy that was saved again


class Publication(NamedTuple):
    """The weights of one network in a GitHub repository."""

    repository: str
    commit: str
    license: str
    files: dict[str, PublishedFile]  # by variant, as in the spec NAME:VARIANT

    def get_url(self, variant: str) -> str:
        """Return the URL of the file of `variant` at `commit`."""
        return f"{RAW_CONTENT_URL}/{self.repository}/{self.commit}/{quote(self.files[variant].path)}"


PUBLICATIONS = {
    "griddehazenet": Publication(
        repository="proteus1991/GridDehazeNet",
        commit="481399129614c3e7c8e892b5d52d60173131dda0",
        license="no license stated (GridDehazeNet)",
        files={
            "outdoor": PublishedFile(
                path="outdoor_haze_best_3_6",
                trained_on="RESIDE OTS",
                sha256="80a8f3aad5fd0ed744f39bd60bda802087fbb48b2fa2ce86261ac443a4dba396",
                weights_sha256="0a4db8f16e88884200f3ed7ed5ff292083edd70bff78069c7f34a69ca1fc2ec4",
            ),
            "indoor": PublishedFile(
                path="indoor_haze_best_3_6",
                trained_on="RESIDE ITS",
                sha256="015727f707de0a0321e5208192d727f28deed07f9da1e402d1a4de4614e5ff9e",
                weights_sha256="a56e1eb2686472fe331a9f671fb4d65c8da3b42100bba4ce88a1a7be9a0f0ee4",
            ),
        },
    ),
    "prenet": Publication(
        repository="csdwren/PReNet",
        commit="6d908d1e3c7ff5c26fee624112297ad1c8603ca7",
        license="no license stated (PReNet)",
        files={
            "rain100h": PublishedFile(
                path="logs/Rain100H/PReNet6/net_latest.pth",
                trained_on="RainTrainH",
                sha256="127c0098787c5272f1f8583f6c5202e7ef674f750cd145a1691912a6d9e96210",
                weights_sha256="8b8a55b854d4486d438ede2745c250575191630889c5910d515cf93bebd93435",
            ),
            "rain100l": PublishedFile(
                path="logs/Rain100L/PReNet6/net_latest.pth",
                trained_on="RainTrainL",
                sha256="cb9b743bb33cf6e5c56ba45f8ade93add46266dea9fa582e1934dc5eed942333",
                weights_sha256="b0d11ca3201ddda04ec4ce91dac0ba1365338d529d6feffbf574b8ea0769fb80",
            ),
            "rain1400": PublishedFile(
                path="logs/Rain1400/PReNet6/net_latest.pth",
                trained_on="Rain12600",
                sha256="d5744dc2e35d73187a3f34936b3413884d293277073ffb78b961a78e65337879",
                weights_sha256="196562e7631c4745119ef316ed8e66ba13dac10df115b817e4afbe39bdb891d6",
            ),
        },
    ),
    "sci": Publication(
        repository="vis-opt-group/SCI",
        commit="f6f88fd73cd614dbeee17d61a0dbde3678b7e183",
        license="MIT (SCI)",
        files={
            "easy": PublishedFile(
                path="CVPR/weights/easy.pt",
                trained_on="MIT-Adobe FiveK, mainly",
                sha256="b17326a26a93bf187ecbab217f9d3c57467a8b56020d4d9ff600ba257bbffb36",
                weights_sha256="38ba90ea9baea734de04c1a8f33db2177e5e93b613dc1e8ac02742ab4b2dc882",
            ),
            "medium": PublishedFile(
                path="CVPR/weights/medium.pt",
                trained_on="LOL and LSRW, mainly",
                sha256="4ff1e7e66e8f18114f790e5085ca4c936f0858e329e7ad1cb65b8aa09a9c6916",
                weights_sha256="d9ad8144056d16aa0ee823ffc0ea66141b13774ff040764d2fc064b787123a9a",
            ),
            "difficult": PublishedFile(
                path="CVPR/weights/difficult.pt",
                trained_on="DARK FACE, mainly",
                sha256="657fa1f280cae1035df0d5cbe628e91f2d0f28660df608a3fa3f7e9a71da5a13",
                weights_sha256="7709d707fc3b9931633298d06e067ff7f31fedfa6644ec43bf789f94651f248a",
            ),
        },
    ),
    "zero-dce": Publication(
        repository="Li-Chongyi/Zero-DCE",
        commit="e0f4adc54d0f23348c4a9b84acc08fe8778d5bfd",
        license="CC BY-NC 4.0 (Zero-DCE)",
        files={
            "sice": PublishedFile(
                path="Zero-DCE_code/snapshots/Epoch99.pth",
                trained_on="SICE",
                sha256="a4395acb874f320375d9704997cef874eaaaaa26a1777ceb29a92b70f74c3612",
                weights_sha256="744afd2d6ed2ba760f8ce0605fa58c6837fbbe72bf5e41a2c0e26d4061ca9385",
            ),
        },
    ),
    "zero-dce-plus": Publication(
        repository="Li-Chongyi/Zero-DCE_extension",
        commit="09f202b690f82da939b8e6ec8535960ae97ad8bd",
        license="CC BY-NC 4.0 (Zero-DCE++)",
        files={
            "sice": PublishedFile(
                path="Zero-DCE++/snapshots_Zero_DCE++/Epoch99.pth",
                trained_on="SICE",
                sha256="ca8855b90df9a80fa4195a831f33d3476b1964f787eb70602797c773067f3b84",
                weights_sha256="f25a1c19b7ed34451175f61d7a64797062627075cf8bded7a47b03cc4786ce4b",
            ),
        },
    ),
}
