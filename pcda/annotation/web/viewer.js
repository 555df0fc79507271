"use strict";

const BACKGROUND_COLOR = "#f2f4f8";
const HEIGHT_COLORS = ["#31328f", "#1f86c4", "#27b58c", "#f0b429"].map((hex) => new THREE.Color(hex));
const DEFAULT_VIEW_DIRECTION = { x: 0.55, y: -0.75, z: 0.4 };
const INT16_MAX = 32767;
const SMALL_CANVAS_PIXELS = 300;

/** Renders one z-up point cloud above a ground grid, colored by height. */
class Viewer {
  constructor(canvas, cameraDistance) {
    this.canvas = canvas;
    this.renderer = new THREE.WebGLRenderer({ canvas, antialias: true });
    this.renderer.setPixelRatio(devicePixelRatio);
    this.camera = new THREE.PerspectiveCamera(30, 1, 0.05, 100);
    this.camera.up.set(0, 0, 1);
    this.cameraDistance = cameraDistance;
    this.setViewDirection(DEFAULT_VIEW_DIRECTION);
    const material = { vertexColors: true, map: createPointTexture(), alphaTest: 0.5 };
    this.cloud = new THREE.Points(new THREE.BufferGeometry(), new THREE.PointsMaterial(material));
    this.grid = new THREE.GridHelper(2, 8, "#ccd3de", "#ccd3de").rotateX(Math.PI / 2);
    this.scene = new THREE.Scene().add(this.cloud, this.grid);
    this.scene.background = new THREE.Color(BACKGROUND_COLOR);
    this.scene.fog = new THREE.Fog(BACKGROUND_COLOR);
    new ResizeObserver(() => this.renderFrame()).observe(canvas);
  }

  /** Replaces the point cloud. `encodedPoints` is base64 of int16 coordinates. */
  showPoints(encodedPoints) {
    const bytes = Uint8Array.from(atob(encodedPoints), (character) => character.charCodeAt(0));
    const positions = Float32Array.from(new Int16Array(bytes.buffer), (value) => value / INT16_MAX);
    const geometry = new THREE.BufferGeometry();
    geometry.setAttribute("position", new THREE.BufferAttribute(positions, 3));
    geometry.center().computeBoundingSphere();
    const scale = 1 / geometry.boundingSphere.radius;
    geometry.scale(scale, scale, scale);
    const { min, max } = geometry.boundingBox;
    const colors = computeHeightColors(positions, min.z, max.z);
    geometry.setAttribute("color", new THREE.BufferAttribute(colors, 3));
    this.cloud.geometry.dispose();
    this.cloud.geometry = geometry;
    this.pointSpacing = Math.min(0.13, 3 / Math.sqrt(positions.length / 3));
    this.grid.position.z = min.z;
    this.renderFrame();
  }

  /** Places the camera at its default distance from the origin, along `direction`. */
  setViewDirection(direction) {
    this.camera.position.copy(direction).setLength(this.cameraDistance);
    this.camera.lookAt(0, 0, 0);
  }

  renderFrame() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (!width || !height || !this.pointSpacing) return;
    if (width !== this.width || height !== this.height) {
      Object.assign(this, { width, height });
      this.renderer.setSize(width, height, false);
    }
    this.camera.aspect = width / height;
    this.camera.zoom = Math.min(1, this.camera.aspect); // Fits the cloud to a narrow canvas.
    this.camera.updateProjectionMatrix();
    // Point size scales with the canvas height, but is not affected by the camera's zoom.
    const padding = height < SMALL_CANVAS_PIXELS ? 0.06 : 0;
    this.cloud.material.size = (this.pointSpacing + padding) * this.camera.zoom;
    const distance = this.camera.position.length();
    Object.assign(this.scene.fog, { near: distance - 0.5, far: distance + 3 });
    this.renderer.render(this.scene, this.camera);
  }
}

/** Returns a shaded disc, which keeps overlapping points distinguishable. */
function createPointTexture() {
  const canvas = Object.assign(document.createElement("canvas"), { width: 64, height: 64 });
  const context = canvas.getContext("2d");
  const gradient = context.createRadialGradient(26, 24, 6, 32, 32, 32);
  gradient.addColorStop(0, "white");
  gradient.addColorStop(1, "#8c8c8c");
  context.fillStyle = gradient;
  context.arc(32, 32, 31, 0, 2 * Math.PI);
  context.fill();
  return new THREE.CanvasTexture(canvas);
}

function computeHeightColors(positions, minZ, maxZ) {
  const colors = new Float32Array(positions.length);
  const color = new THREE.Color();
  const maxLevel = HEIGHT_COLORS.length - 1.001;
  for (let offset = 0; offset < positions.length; offset += 3) {
    const level = (maxLevel * Math.max(0, positions[offset + 2] - minZ)) / (maxZ - minZ || 1);
    const [lower, upper] = HEIGHT_COLORS.slice(Math.floor(level));
    color.lerpColors(lower, upper, level % 1).toArray(colors, offset);
  }
  return colors;
}
