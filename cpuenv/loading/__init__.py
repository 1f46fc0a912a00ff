"""--num-workers: give each DataLoader its workers. Loaded only under that flag, after torch."""
