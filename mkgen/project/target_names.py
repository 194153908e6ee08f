"""Lists the targets that a profile defines."""

from mkgen.model.request import ProjectOptions
from mkgen.project.files import ProjectFiles, read_yaml
from mkgen.project.profile import find_profiles_file


def list_target_names(files: ProjectFiles, options: ProjectOptions, profile_name: str) -> list[str]:
    """The profile must have been loaded already, which validates its structure."""
    path = find_profiles_file(files, options)
    profile = (read_yaml(path) or {}).get(profile_name) if path else None
    return [str(name) for name in profile["outputs"]] if profile else []
