"""How each setting is applied. A row of `settings.toml` names its class here."""
