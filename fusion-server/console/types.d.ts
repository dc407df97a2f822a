// What the server sends. Lines have the keys that `tyto-fusion watch` prints.

/** East and north in metres, or right and down in pixels. */
type Point = [number, number];

interface Placed {
  x_m: number;
  y_m: number;
  var_x_m2: number;
  cov_xy_m2: number;
  var_y_m2: number;
  label: string | null;
  level_db: number | null;
}

interface TrackLine extends Placed {
  type: "track";
  time_s: number;
  track: number;
  status: string;
  vx_mps: number;
  vy_mps: number;
}

interface EventLine extends Placed {
  type: "event";
  time_s: number;
  event: string;
  withdrawn?: boolean;
  heard_by: string[];
}

interface NodeLine {
  type: "node";
  node: string;
  status: "offline" | "deaf" | "listening";
  x_m: number | null;
  y_m: number | null;
  z_m: number | null;
  heading_deg: number | null;
  problems: string[];
}

interface BearingLine {
  type: "bearing";
  time_s: number;
  node: string;
  compass_deg: number;
  label: string | null;
}

interface AlertLine {
  type: "alert";
  alert: number;
  time_s: number;
  last_s: number;
  rule: string;
  label: string | null;
  message: string;
  x_m: number | null;
  y_m: number | null;
  node: string | null;
  compass_deg: number | null;
  state: "open" | "acknowledged" | "false" | "withdrawn";
  evidence: { node: string; compass_deg: number | null; level_db: number | null; label: string | null }[];
}

/** A row of the stored observations. */
interface ObservationLine {
  type: "observation";
  time_s: number;
  node: string;
  kind: string;
  azimuth_deg: number | null;
}

type Line = TrackLine | EventLine | NodeLine | BearingLine | AlertLine | ObservationLine;

interface LiveMessage {
  time_s: number;
  snapshot: boolean;
  lines: Line[];
  rays: { node: string; azimuths_deg: number[] }[];
  notices: string[];
}

interface NodeActivity {
  node: string;
  level_db: number | null;
  clock_ahead_s: number | null;
  clock_sigma_s: number | null;
  waiting: number | null;
  labels: { label: string; confidence: number }[];
}

interface Zone {
  name: string;
  points_m: Point[];
}

interface Rule {
  name: string;
  enabled: boolean;
  labels: string[];
  min_confidence: number;
  zone: string | null;
  min_level_db: number | null;
  min_duration_s: number;
  hours: string | null;
}

interface Anchor {
  latitude: number;
  longitude: number;
  x_m: number;
  y_m: number;
}

type BackgroundSetting =
  | { kind: "grid" }
  | { kind: "plan"; image: string; west_m: number; south_m: number; width_m: number }
  | { kind: "tiles"; url: string; credit: string };

/** A change to one node. Absent keys stay as they are. */
interface NodeChange {
  node: string;
  x_m?: number;
  y_m?: number;
  z_m?: number;
  heading_deg?: number;
  heading_sigma_deg?: number;
  gain_db?: number;
  clock_offset_s?: number;
  mirrored?: boolean;
}

/** Draws under the nodes and the sounds. */
type Layer = (pen: CanvasRenderingContext2D, camera: import("./page/camera.js").Camera) => void;
