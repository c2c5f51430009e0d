from tests.support.library import hub, own_folder  # noqa: F401
