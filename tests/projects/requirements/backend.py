"""A build backend that needs nothing from an index. It makes an empty package with the name in name.txt."""

import zipfile
from pathlib import Path


def write_wheel(folder, name, version):
    info, wheel = f"{name}-{version}.dist-info", Path(folder, f"{name}-{version}-py3-none-any.whl")
    files = {
        f"{name}.py": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in (*files, f"{info}/RECORD"))
    wheel.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    return wheel


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    return write_wheel(wheel_directory, Path("name.txt").read_text(), "1.0").name


build_editable = build_wheel
