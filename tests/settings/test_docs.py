from mmgrpo.settings.schema import CPU_DEFAULTS, Settings
from tests.support import ROOT


def settings_table():
    def shown(value):
        return "" if value in (None, {}) else f"`{value}`"

    rows = ["| Setting | Default | On the CPU | Meaning |", "|---|---|---|---|"]
    for name, field in Settings.model_fields.items():
        default = shown(field.get_default(call_default_factory=True))
        rows.append(f"| `{name}` | {default} | {shown(CPU_DEFAULTS.get(name))} | {field.description} |")
    return "\n".join(rows)


def test_the_settings_page_is_current():
    assert settings_table() in (ROOT / "docs/settings.md").read_text(), f"Paste this in:\n{settings_table()}"
