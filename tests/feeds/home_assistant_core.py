"""Runs Home Assistant Core on loopback, in Home Assistant's own Python: `python THIS FOLDER PORT`.

The token is written to FOLDER/token, and stays good when it is started again on the same folder.
"""

import asyncio
import sys
from datetime import timedelta
from pathlib import Path

from homeassistant import auth, bootstrap, config_entries, core, loader, setup
from homeassistant.components import http
from homeassistant.components.network import util

# Left alone, it learns its own address by connecting outwards, and falls back to listening everywhere.
util.async_get_source_ip = lambda ip: "127.0.0.1"
http.DEFAULT_BIND[:] = ["127.0.0.1"]

FOLDER, PORT = Path(sys.argv[1]), int(sys.argv[2])
WINDOW = {
    "name": "window",
    "device_class": "window",
    "state": "{{ is_state('input_boolean.window', 'on') }}",
    "availability": "{{ is_state('input_boolean.offline', 'off') }}",
}
HALFWAY = {
    "name": "halfway",
    "turn_on": [
        {"action": "input_boolean.toggle", "target": {"entity_id": "input_boolean.safe"}},
        {"action": "input_number.set_value", "data": {"entity_id": "input_number.degrees", "value": 999}},
    ],
    "turn_off": [],
}
CONFIG = {
    "homeassistant": {},
    "http": {"server_host": "127.0.0.1", "server_port": PORT},
    "auth": {},
    "api": {},
    "websocket_api": {},
    "input_boolean": {
        name: {"initial": False} for name in ("window", "offline", "compressor", "pump", "safe")
    },
    "input_number": {"degrees": {"min": 0, "max": 50, "initial": 29}},
    "template": [
        {
            "sensor": [{"name": "temperature", "state": "{{ states('input_number.degrees') }}"}],
            "switch": [HALFWAY],
            "binary_sensor": [
                WINDOW,
                {"name": "flow", "state": "{{ is_state('input_boolean.pump', 'on') }}"},
            ],
        }
    ],
    "climate": [
        {
            "platform": "generic_thermostat",
            "name": "room",
            "heater": "input_boolean.compressor",
            "target_sensor": "sensor.temperature",
            "ac_mode": True,
            "target_temp": 22,
            "initial_hvac_mode": "cool",
        }
    ],
}


async def main():
    hass = core.HomeAssistant(str(FOLDER))
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, CONFIG)
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    for domain in CONFIG:
        assert await setup.async_setup_component(hass, domain, CONFIG), domain
    store = await http.async_get_and_load_store(hass)
    if store.pending:  # an address that is only on trial would be given up for 0.0.0.0:8123
        await store.async_promote_pending()
    if not (FOLDER / "token").exists():
        user = await hass.auth.async_create_user("tests", group_ids=["system-admin"])
        refresh = await hass.auth.async_create_refresh_token(
            user,
            client_name="tests",
            token_type="long_lived_access_token",
            access_token_expiration=timedelta(days=1),
        )
        (FOLDER / "token").write_text(hass.auth.async_create_access_token(refresh))
    await hass.async_run()


if __name__ == "__main__":
    asyncio.run(main())
