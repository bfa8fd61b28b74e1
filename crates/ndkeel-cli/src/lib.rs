//! The ndkeel command: evaluate tensor expressions, list devices and ops, check a device.
